/* What the passes of layer normalization share. A group of channels may be the row instead. */
#pragma once

#include "rows.h"

/* Set when there is no mean, and the variance is the mean square. */
#define RMS SPEC(19)
/* The traits of the per-row statistics, of the scale and shift, and of where a row's own start. */
#define STATISTICS SPEC(20)
#define AFFINE SPEC(21)
#define AFFINE_START SPEC(22)
#define HAS_SCALE SPEC(23)

typedef struct {
    Rows shape;
    View statistics, affine_start;
    Broadcast affine;
    float eps, inverse_length;
    float alpha, beta; /* of a fused eltwise */
} Params;

INLINE Tensor per_row(const Params *p, const global float *values) {
    return tensor(values, STATISTICS, &p->statistics);
}

INLINE vec per_column(const Params *p, const global uchar *values, Place place) {
    idx start = locate(AFFINE_START, &p->affine_start, place.k);
    values += (size_t)(uidx)start * (uint)size_of(type_of(AFFINE));
    return read_per_column(values, AFFINE, &p->affine, &p->shape, place);
}
