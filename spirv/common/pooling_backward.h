/* The arithmetic of pooling's backward pass. Each image element gathers from the windows that
 * cover it, so there are no atomics and the order of additions is fixed. */
#pragma once

#include "window.h"

typedef struct {
    const Pooling *p;
    Tensor image, pooled, workspace;
    local uchar *stage;
} Task;

/* The most windows that can reach one element along an axis. */
INLINE int reach_of(int axis) {
    return (kernel_of(axis) - 1) * dilation_of(axis) / stride_of(axis) + 1;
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
