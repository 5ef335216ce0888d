/* The geometry of pooling. The image is the forward pass's input, and pooled is its output.
 * All non-spatial axes make one flat index of planes. */
#pragma once

#include "overflow.h"

/* Set when the lanes are neighbouring columns, and not planes. */
#define ALONG_WIDTH SPEC(15)
#define KERNEL_D SPEC(16)
#define KERNEL_H SPEC(17)
#define KERNEL_W SPEC(18)
#define STRIDE_D SPEC(19)
#define STRIDE_H SPEC(20)
#define STRIDE_W SPEC(21)
#define DILATION_D SPEC(22)
#define DILATION_H SPEC(23)
#define DILATION_W SPEC(24)
#define PADDING_W SPEC(25)
#define ALGORITHM SPEC(26)
#define IMAGE SPEC(27)
#define POOLED SPEC(28)
/* The workspace's type, or F32 if there is none. It lies as the pooled tensor does. */
#define WORKSPACE_TYPE SPEC(29)
#define HAS_WORKSPACE (WORKSPACE_TYPE != F32)

enum PoolingAlgorithm {
    MAXIMUM,
    MAXIMUM_OF_INTS, /* s32 bits, carried in floats untouched */
    AVERAGE,         /* over the kernel's size */
    CLIPPED_AVERAGE, /* over the taps from `low` up to `high` */
};

#define TAPS_UNROLLED 3

/* A loop over `count` taps, unrolled so that the usual windows are straight code. */
#define EACH_TAP(tap, start, count)                                                                \
    for (int tap##_group = start; tap##_group < (count); tap##_group += TAPS_UNROLLED)             \
        UNROLLED(tap##_member, TAPS_UNROLLED, (count) - tap##_group)                               \
            for (int tap = tap##_group + tap##_member, once = 1; once; once = 0)

typedef struct {
    View planes;
    idx strides[SPATIAL_RANK];
    idx span; /* the elements that may be read */
} Planes;

typedef struct {
    Planes image, pooled;
    struct {
        idx image, pooled, padding, low, high;
    } axes[SPATIAL_RANK];
    /* Work is ordered by major, depth, strip of rows, column and minor, with the last fastest.
     * Major and minor together pick a plane. */
    Axis minor, columns, strips, depths;
    idx majors, minor_pitch, major_pitch, strip_rows;
    /* CPU: the rows written, away from the top and bottom, that can be taken as one long row. */
    idx joined_first, joined_end;
    /* The flat index of post-ops. */
    idx plane_pitch, position_pitch;
} Pooling;

INLINE int kernel_of(int axis) {
    return axis == D ? KERNEL_D : axis == H ? KERNEL_H : KERNEL_W;
}

INLINE int stride_of(int axis) {
    return axis == D ? STRIDE_D : axis == H ? STRIDE_H : STRIDE_W;
}

INLINE int dilation_of(int axis) {
    return axis == D ? DILATION_D : axis == H ? DILATION_H : DILATION_W;
}

INLINE int padding_of(const Pooling *p, int axis) {
    return axis == W ? PADDING_W : p->axes[axis].padding;
}

INLINE bool is_maximum(void) {
    return ALGORITHM <= MAXIMUM_OF_INTS;
}

INLINE bool inside(int coordinate, idx extent) {
    return (uint)coordinate < (uint)extent;
}

/* The image coordinate of tap `tap` of window `o`. */
INLINE int tap_at(const Pooling *p, int axis, int o, int tap) {
    return o * stride_of(axis) - padding_of(p, axis) + tap * dilation_of(axis);
}

/* How many taps of the windows `o` lie before the coordinate `limit`. */
INLINE ivec taps_before(const Pooling *p, int axis, ivec o, int limit) {
    ivec reach = max(limit + padding_of(p, axis) - o * stride_of(axis), 0);
    uint dilation = dilation_of(axis);
    return min(as_ivec((as_uvec(reach) + (dilation - 1)) / dilation), kernel_of(axis));
}

/* The average's divisor along one axis. */
INLINE ivec whole_count(const Pooling *p, int axis, ivec o) {
    if (ALGORITHM != CLIPPED_AVERAGE)
        return kernel_of(axis);
    return taps_before(p, axis, o, p->axes[axis].high) - taps_before(p, axis, o, p->axes[axis].low);
}

INLINE vec counted_taps(const Pooling *p, int axis, ivec o) {
    return to_vec(whole_count(p, axis, o));
}

/* 1 / count, for a positive whole number. */
INLINE vec share_of(vec count) {
    if (ALGORITHM != CLIPPED_AVERAGE)
        return 1.0f / count;
    vec rough = native_recip(count);
    return fma(fma(-rough, count, 1.0f), rough, rough);
}

INLINE vec window_share(const Pooling *p, int od, int oh, ivec ow) {
    return share_of(counted_taps(p, D, od) * counted_taps(p, H, oh) * counted_taps(p, W, ow));
}

INLINE int tap_number(int d, int h, int w) {
    return (d * KERNEL_H + h) * KERNEL_W + w;
}

INLINE idx spatial_offset(const Planes *planes, int d, int h, int w) {
    return d * planes->strides[D] + h * planes->strides[H] + w * planes->strides[W];
}
