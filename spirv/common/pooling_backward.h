/* The arithmetic of pooling's backward pass. Each image element gathers from the windows that
 * cover it, so there are no atomics and the order of additions is fixed. */
#pragma once

#include "window.h"

typedef struct {
    const Pooling *p;
    Tensor image, pooled, workspace;
    local uchar *stage;
    Probe *probe;
} Task;

/* The most windows that can reach one element along an axis. */
INLINE int reach_of(int axis) {
    return (kernel_of(axis) - 1) * dilation_of(axis) / stride_of(axis) + 1;
}

/* An average's gradients first grow, so that their shares do not underflow. */
INLINE float first_scale(void) {
    return is_maximum() ? 1.0f : 0x1p32f;
}

/* Whether a gradient from so many rows and columns of windows may overflow on its way to a result
 * that fits. A plain sum of two does not. */
INLINE bool may_overflow(int rows, int columns) {
    bool sums_many = reach_of(D) > 2 || rows > 2 || columns > 2 || reach_of(D) + rows + columns > 4;
    return can_overflow(POOLED) && (sums_many || !is_maximum());
}

INLINE bool is_watched(void) {
    return may_overflow(reach_of(H), reach_of(W));
}

/* The gradient, from the sum of its terms. */
INLINE vec conclude(const Task *task, vec sum, int rows, int columns) {
    vec g = is_maximum() ? sum : sum * (1 / first_scale());
    if (may_overflow(rows, columns))
        watch(task->probe, g);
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

/* MENDING_SCALE times one gradient, from the pooled plane at `base`. */
INLINE float shrunk_gradient(const Task *task, idx base, int id, int ih, int iw) {
    const Pooling *p = task->p;
    float sum = 0.0f;
    ONE_BY_ONE(nd, 0, reach_of(D)) {
        ONE_BY_ONE(nh, 0, reach_of(H)) {
            Cover d = find_cover(p, D, id, nd), h = find_cover(p, H, ih, nh);
            if (!covers(p, D, d) || !covers(p, H, h))
                continue;
            ONE_BY_ONE(nw, 0, reach_of(W)) {
                Cover w = find_cover(p, W, iw, nw);
                if (!covers(p, W, w))
                    continue;
                idx offset = base + spatial_offset(&p->pooled, d.window, h.window, w.window);
                float g = element_at(task->pooled, offset) * MENDING_SCALE;
                if (!is_maximum())
                    sum += g * window_share(p, d.window, h.window, w.window).s0;
                else if (decode_integers(WORKSPACE_TYPE, element_bits(task->workspace, offset))
                             .s0 == tap_number(d.tap, h.tap, w.tap))
                    sum += g;
            }
        }
    }
    return sum;
}
