/* The arithmetic of pooling's backward pass. Each image element gathers from the windows that
 * cover it, so there are no atomics and the order of additions is fixed. */
#pragma once

#include "window.h"

typedef struct {
    const Pooling *p;
    Tensor image, pooled, workspace;
    local uchar *stage;
    Attempt attempt;
} Task;

/* The most windows that can reach one element along an axis. */
INLINE int reach_of(int axis) {
    return (kernel_of(axis) - 1) * dilation_of(axis) / stride_of(axis) + 1;
}

/* An average's gradients first grow, so that their shares do not underflow. */
INLINE float first_scale(void) {
    return is_maximum() ? 1.0f : 0x1p32f;
}

/* Whether what is stored may have overflowed on its way. A sum of two does only if it must. */
INLINE bool is_watched(void) {
    bool sums_many = reach_of(D) > 2 || reach_of(H) > 2 || reach_of(W) > 2 ||
                     reach_of(D) + reach_of(H) + reach_of(W) > 4;
    return can_overflow(POOLED) && (sums_many || !is_maximum());
}

INLINE bool mends(const Task *task) {
    return is_second(task->attempt, is_watched());
}

INLINE float term_scale(const Task *task) {
    return mends(task) ? SHRINK : first_scale();
}

/* The first attempt's gradient, from the sum of its terms. */
INLINE vec conclude(const Task *task, vec sum, bool watched) {
    vec g = is_maximum() ? sum : sum * (1 / first_scale());
    if (watched && is_watched())
        watch(task->attempt.probe, g);
    return g;
}

typedef struct {
    int window, tap;
    bool hits; /* whether the element is one of the window's taps */
} Cover;

/* The n-th window back from the last one that starts at or before `coordinate`. */
INLINE Cover find_cover(const Pooling *p, int axis, int coordinate, int n) {
    uint padded = coordinate + padding_of(p, axis), stride = stride_of(axis);
    uint distance = padded % stride + n * stride, dilation = dilation_of(axis);
    int tap = distance / dilation;
    return (Cover){padded / stride - n, tap, distance % dilation == 0 && tap < kernel_of(axis)};
}

INLINE bool covers(const Pooling *p, int axis, Cover cover) {
    return cover.hits && inside(cover.window, p->axes[axis].pooled);
}

INLINE vec window_share(const Pooling *p, int od, int oh, ivec ow) {
    return share_of(counted_taps(p, D, od) * counted_taps(p, H, oh) * counted_taps(p, W, ow));
}
