/* From a flat index to a tensor's offsets. */
#pragma once

#include "base.h"

/* A Divisor d is 2^(bits - 1 + shift) / d rounded up, with shift = ceil(log2 d). */
#ifdef WIDE

typedef long idx;
typedef ulong uidx;
typedef ulong Divisor; /* the shift is in its lowest bits */
#define DIVISOR_SHIFT_BITS 6

INLINE idx divide(idx n, Divisor by) {
    return mul_hi((ulong)n * 2, by) >> (by & ((1 << DIVISOR_SHIFT_BITS) - 1));
}

#else

/* GPUs have 32-bit registers, so all but the largest tensors get kernels with narrow indices. */
typedef int idx;
typedef uint uidx;
typedef struct {
    uint multiplier, shift;
} Divisor;

INLINE idx divide(idx n, Divisor by) {
    return mul_hi((uint)n * 2, by.multiplier) >> by.shift;
}

#endif

typedef struct {
    idx extent;
    Divisor by;
} Axis;

/* Takes the innermost coordinate off `*index`, and leaves the index over the outer axes. */
INLINE idx split_off(idx *index, Axis axis) {
    idx outer = divide(*index, axis.by);
    idx coordinate = *index - outer * axis.extent;
    *index = outer;
    return coordinate;
}

/* The work-group's number. Only the largest launches need a second dimension. */
INLINE idx group_index(void) {
#ifdef WIDE
    return get_group_id(0) + get_group_id(1) * get_num_groups(0);
#else
    return get_group_id(0);
#endif
}

INLINE idx item_index(void) {
    return group_index() * get_local_size(0) + get_local_id(0);
}

enum SpatialAxis { D, H, W };
#define SPATIAL_RANK (W + 1)

#define MAX_TERMS 7

/* offset(i) = i * step + the sum of (i / by) * scale over the terms in use, finest first. Axes
 * that continue one another need no term, so a dense tensor has none. */
typedef struct {
    idx step;
    idx ahead; /* elements from a load to what a CPU prefetches with it; see prefetch_ahead */
    struct {
        Divisor by;
        idx scale;
    } terms[MAX_TERMS];
} View;

/* How the lanes of a vector lie in memory. */
enum Access {
    RUN,         /* side by side, and aligned if the device needs that */
    STREAMED,    /* a RUN that should not stay in the caches */
    STRIDED,     /* a step apart, accessed one by one */
    SPLAT,       /* all at one element */
    SPLIT_SPLAT, /* at one element, then from some lane on at another */
    SPLIT_RUN,   /* a step apart, with one jump at most */
    SCATTERED,   /* anywhere */
};

/* A tensor's traits are the constant part of its description, in one specialization constant. */
#define TYPE_BITS 4
#define ACCESS_BITS 4
#define TERMS_BITS 3
#define STEP_BITS 20
#define ACCESS_SHIFT TYPE_BITS
#define TERMS_SHIFT (ACCESS_SHIFT + ACCESS_BITS)
#define STEP_SHIFT (TERMS_SHIFT + TERMS_BITS)
#define TYPE_MASK ((1 << TYPE_BITS) - 1)
_Static_assert(MAX_TERMS < 1 << TERMS_BITS && STEP_SHIFT + STEP_BITS < 32, "the fields must fit");

INLINE int type_of(int traits) {
    return traits & TYPE_MASK;
}

INLINE int access_of(int traits) {
    return traits >> ACCESS_SHIFT & ((1 << ACCESS_BITS) - 1);
}

/* A kernel that defines FIXED_STEPS may be made for one step of a view, which the traits then hold.
 * The others leave that out, since it makes every load's PTX longer. */
#ifdef FIXED_STEPS
#define TERMS_MASK ((1 << TERMS_BITS) - 1)
#define STEP_MASK -1
#else
#define TERMS_MASK -1
#define STEP_MASK 0
#endif

INLINE int terms_of(int traits) {
    return traits >> TERMS_SHIFT & TERMS_MASK;
}

INLINE int fixed_step_of(int traits) {
    return traits >> STEP_SHIFT & STEP_MASK;
}

INLINE idx locate(int traits, const View *view, idx i) {
    idx offset = access_of(traits) <= STREAMED ? i : i * view->step;
    UNROLLED(t, MAX_TERMS, terms_of(traits)) {
        offset += divide(i, view->terms[t].by) * view->terms[t].scale;
    }
    return offset;
}
