/* A pooling work-item takes consecutive rows. Its lanes are neighbouring planes where those lie
 * side by side, and neighbouring columns otherwise. */
#pragma once

#include "../common/window.h"
#include "masked_load.h"
#include "writer.h"

#define ALONG_WIDTH SPEC(15)

typedef struct {
    idx plane;
    int depth, height;
} Row;

#define EACH_ROW(index, p)                                                                         \
    for (idx index = item_index() * (p)->strip_rows,                                               \
             rows_end = min(index + (p)->strip_rows,                                               \
                            (p)->majors * (p)->depths.extent * (p)->strips.extent);                \
         index < rows_end; index++)

INLINE Row find_row(const Pooling *p, idx index) {
    int height = split_off(&index, p->strips);
    int depth = split_off(&index, p->depths);
    return (Row){index * p->major_pitch, depth, height};
}

/* The form's access describes the lanes, which here need not follow the planes. */
INLINE idx plane_offset(Tensor t, idx plane) {
    return locate(terms_of(t.form) << 8 | STRIDED << 4, t.view, plane);
}

INLINE idx lane_step(const Planes *planes) {
    return ALONG_WIDTH ? planes->strides[W] : planes->planes.step;
}
