/* From a flat index to a tensor's offsets. dnnl_lz/_planning/space.py builds these structs. */
#pragma once

#include "base.h"

/* A Divisor d is 2^(bits - 1 + shift) / d rounded up, with shift = ceil(log2 d). */
#ifdef WIDE

typedef long idx;
typedef ulong uidx;
typedef ulong Divisor; /* the shift is in its lowest six bits */

INLINE idx divide(idx n, Divisor by) {
    return mul_hi((ulong)n * 2, by) >> (by & 63);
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
enum {
    RUN,         /* side by side, and aligned if the device needs that */
    STREAMED,    /* a RUN that should not stay in the caches */
    STRIDED,     /* a step apart, accessed one by one */
    SPLAT,       /* all at one element */
    SPLIT_SPLAT, /* at one element, then from some lane on at another */
    SPLIT_RUN,   /* a step apart, with one jump at most */
    SCATTERED,   /* anywhere */
};

/* A form is the constant part of a tensor's description, packed in one specialization constant. */
INLINE int type_of(int form) {
    return form & 15;
}

INLINE int access_of(int form) {
    return form >> 4 & 15;
}

/* A kernel that defines FIXED_STEPS may be made for one step of a view, which the form then holds.
 * The others leave that out, since it makes every load's PTX longer. */
#ifdef FIXED_STEPS
#define TERM_BITS 7
#define STEP_BITS -1
#else
#define TERM_BITS -1
#define STEP_BITS 0
#endif

INLINE int terms_of(int form) {
    return form >> 8 & TERM_BITS;
}

INLINE int fixed_step_of(int form) {
    return form >> 11 & STEP_BITS;
}

INLINE idx locate(int form, const View *view, idx i) {
    idx offset = access_of(form) <= STREAMED ? i : i * view->step;
    UNROLLED(t, MAX_TERMS, terms_of(form)) {
        offset += divide(i, view->terms[t].by) * view->terms[t].scale;
    }
    return offset;
}
