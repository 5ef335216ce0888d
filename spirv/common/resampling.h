/* Separable filters given by tables, which is what resampling and its gradient both are. Along each
 * spatial axis, output o is the sum over taps t of weights[t][o] * src[firsts[o] + t], where a
 * coordinate outside src stands for the nearest one inside.
 *
 * All other axes make one flat index of planes. */
#pragma once

#include "overflow.h"

#define SRC SPEC(16)
#define DST SPEC(17)
#define SRC_PLANES SPEC(18)
#define DST_PLANES SPEC(19)
#define WEIGHING SPEC(20)
#define HAS_DEPTH SPEC(21)
/* The taps along each axis, or 0 if there are more than MAX_TAPS. */
#define TAPS_H SPEC(22)
#define TAPS_W SPEC(23)
#define MAX_TAPS 4
/* Set when an output's weights may add up to more than 1. */
#define MAY_OVERFLOW SPEC(11)

enum Weighing {
    PICKED,   /* one tap, of weight 1 */
    WEIGHTED, /* no weight is 0 */
    MASKED,   /* a tap of weight 0 adds nothing, whatever it holds */
};

typedef struct {
    View planes;
    idx lane_step;
    idx strides[SPATIAL_RANK], extents[SPATIAL_RANK];
    idx span; /* the elements that may be read */
} Side;

typedef struct {
    Side src, dst;
    /* Where each axis has its firsts in the table. Each tap's weights follow, `pitch` apart. */
    struct {
        idx start, pitch, taps;
    } filters[SPATIAL_RANK];
    /* A GPU's work is ordered by major, depth, strip of rows, chunk, column and minor, with the
     * last fastest. Major, chunk and minor together pick a plane. On a CPU a major has
     * major_pitch planes, and a row is cut into chunks of so many columns. */
    Axis minor, columns, chunks, strips, depths;
    idx majors, minor_pitch, major_pitch, strip_rows;
    /* What a work-group takes: work-items on a GPU, and rows on a CPU that batches them. */
    idx group_share;
} Params;

typedef struct {
    const Params *p;
    Tensor src, dst;
    const global int *table;
    const global void *lookups;
    local uchar *stage;
    Probe *probe;
} Task;

INLINE bool is_watched(void) {
    return MAY_OVERFLOW && WEIGHING != PICKED && can_overflow(SRC);
}

/* A constant where the count is small. */
INLINE int tap_count(const Task *task, int axis) {
    int known = axis == D ? !HAS_DEPTH : axis == H ? TAPS_H : TAPS_W;
    return known ? known : task->p->filters[axis].taps;
}

INLINE int first_tap(const Task *task, int axis, int o) {
    return task->table[task->p->filters[axis].start + o];
}

INLINE const global float *weights_of(const Task *task, int axis, int o, int tap) {
    idx at = task->p->filters[axis].start + (tap + 1) * task->p->filters[axis].pitch + o;
    return (const global float *)task->table + at;
}

INLINE float weight_of(const Task *task, int axis, int o, int tap) {
    return WEIGHING == PICKED ? 1.0f : *weights_of(task, axis, o, tap);
}

INLINE idx tap_offset(const Task *task, int axis, int coordinate) {
    const Side *src = &task->p->src;
    return clamp(coordinate, 0, (int)src->extents[axis] - 1) * src->strides[axis];
}

INLINE vec add_tap(vec sum, vec x, vec weight) {
    if (WEIGHING == PICKED)
        return x;
    vec added = fma(x, weight, sum);
    return WEIGHING == MASKED ? (weight != 0.0f ? added : sum) : added;
}

/* Values that are only moved travel as their bits. */
INLINE bool keeps_bits(void) {
    return WEIGHING == PICKED && type_of(SRC) == type_of(DST);
}

INLINE vec from_bits(uvec bits) {
    return keeps_bits() ? as_vec(bits) : decode(type_of(SRC), bits);
}

INLINE uvec to_bits(vec values) {
    return keeps_bits() ? as_uvec(values) : encode(type_of(DST), values);
}

INLINE idx src_plane(const Task *task, idx plane) {
    return locate(SRC_PLANES, &task->p->src.planes, plane);
}

INLINE idx dst_offset(const Task *task, idx plane, int od, int oh, int ow) {
    const Side *dst = &task->p->dst;
    return locate(DST_PLANES, &dst->planes, plane) + od * dst->strides[D] + oh * dst->strides[H] +
           ow * dst->strides[W];
}

/* MENDING_SCALE times one output of the plane at `base`. */
INLINE float shrunk_output(const Task *task, idx base, int od, int oh, int ow) {
    vec volume = 0.0f;
    ONE_BY_ONE(d, 0, tap_count(task, D)) {
        idx image_offset = base + tap_offset(task, D, first_tap(task, D, od) + d);
        vec image = 0.0f;
        ONE_BY_ONE(h, 0, tap_count(task, H)) {
            idx row_offset = image_offset + tap_offset(task, H, first_tap(task, H, oh) + h);
            vec row = 0.0f;
            ONE_BY_ONE(w, 0, tap_count(task, W)) {
                idx offset = row_offset + tap_offset(task, W, first_tap(task, W, ow) + w);
                row = add_tap(row, element_at(task->src, offset) * MENDING_SCALE,
                              weight_of(task, W, ow, w));
            }
            image = add_tap(image, row, weight_of(task, H, oh, h));
        }
        volume = add_tap(volume, image, weight_of(task, D, od, d));
    }
    return volume.s0;
}
