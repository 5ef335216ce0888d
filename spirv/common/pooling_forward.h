/* The arithmetic of pooling's forward pass. */
#pragma once

#include "post_ops.h"
#include "window.h"

typedef struct {
    const Pooling *p;
    Tensor image, pooled, workspace;
    local uchar *stage;
    const PostOps *post_ops;
    Probe *probe;
} Task;

/* Where precision is to spare, each tap is divided instead of the sum, which then cannot overflow.
 */
INLINE bool divides_taps(void) {
    return ALGORITHM == AVERAGE && type_of(IMAGE) == BF16 && type_of(POOLED) == BF16 && !POST_COUNT;
}

INLINE bool sum_can_overflow(void) {
    return !is_maximum() && can_overflow(IMAGE) && !divides_taps();
}

/* Whether a sum that overflowed shows in what is stored, so that it can be mended. */
INLINE bool is_watched(void) {
    return sum_can_overflow() && !is_integer(type_of(POOLED)) && !POST_COUNT;
}

/* Where it would not show, the terms shrink at once, by the least power of two that is safe. */
INLINE int headroom_bits(void) {
    bool shrinks = sum_can_overflow() && !is_watched();
    return shrinks ? log2_of(2 * KERNEL_D * KERNEL_H * KERNEL_W - 1) : 0;
}

INLINE bool scales_taps(void) {
    return divides_taps() || headroom_bits();
}

INLINE float tap_scale(void) {
    return divides_taps() ? 1.0f / (KERNEL_D * KERNEL_H * KERNEL_W)
                          : as_float((127 - headroom_bits()) << 23);
}

typedef struct {
    vec value;
    ivec tap;
} Pooled;

/* The first tap inside the image, which wins if no tap beats the start value. */
INLINE ivec first_tap(const Pooling *p, int axis, ivec o) {
    return min(taps_before(p, axis, o, 0), kernel_of(axis) - 1);
}

INLINE ivec first_window_tap(const Pooling *p, int od, int oh, ivec ow) {
    return (first_tap(p, D, od) * KERNEL_H + first_tap(p, H, oh)) * KERNEL_W + first_tap(p, W, ow);
}

INLINE Pooled nothing_pooled(ivec tap) {
    float lowest = ALGORITHM == MAXIMUM ? -INFINITY : as_float(INT_MIN);
    return (Pooled){is_maximum() ? lowest : 0.0f, tap};
}

/* The first of equal values wins, and the last NaN, as in PyTorch. */
INLINE Pooled combine(Pooled acc, vec x, ivec tap, ivec valid) {
    if (!is_maximum())
        return (Pooled){valid ? acc.value + x : acc.value, 0};
    if (ALGORITHM == MAXIMUM && !HAS_WORKSPACE)
        return (Pooled){valid ? max_or_nan(acc.value, x) : acc.value, 0};
    /* One comparison decides, since combining lane masks is slow on a CPU. Once the maximum is NaN
     * it stands at infinity, which only another NaN beats. */
    x = valid ? x : nothing_pooled(0).value;
    vec standing = acc.value < INFINITY ? acc.value : INFINITY;
    ivec wins = ALGORITHM == MAXIMUM ? ~(x <= standing) : as_ivec(x) > as_ivec(acc.value);
    return (Pooled){wins ? x : acc.value, wins ? tap : acc.tap};
}

/* The same for a tap as it was read. */
INLINE Pooled add_tap(Pooled acc, vec x, ivec tap, ivec valid) {
    if (!scales_taps())
        return combine(acc, x, tap, valid);
    return (Pooled){valid ? fma(x, (vec)tap_scale(), acc.value) : acc.value, 0};
}

/* The index of a window among the post-ops' operands. */
INLINE idx post_op_index(const Pooling *p, idx plane, int od, int oh, int ow) {
    idx position = (od * p->axes[H].pooled + oh) * p->axes[W].pooled + ow;
    return plane * p->plane_pitch + position * p->position_pitch;
}

/* The value to store for a whole window. */
INLINE vec conclude(const Task *task, vec y, idx plane, int od, int oh, ivec ow, int lanes) {
    const Pooling *p = task->p;
    if (!is_maximum() && !divides_taps()) {
        vec count = counted_taps(p, D, od) * counted_taps(p, H, oh) * counted_taps(p, W, ow);
        bool rounds = is_integer(type_of(POOLED)) || POST_COUNT;
        y = rounds ? quotient(y, count) : y * share_of(count);
        y = headroom_bits() ? y * as_float((127 + headroom_bits()) << 23) : y;
    }
    if (is_watched())
        watch(task->probe, y);
    return apply_post_ops(task->post_ops, post_op_index(p, plane, od, oh, ow.s0), lanes, y);
}

/* MENDING_SCALE times one average of the plane at `base`. */
INLINE float shrunk_average(const Pooling *p, Tensor image, idx base, int od, int oh, int ow) {
    float sum = 0.0f;
    ONE_BY_ONE(kd, 0, KERNEL_D) {
        ONE_BY_ONE(kh, 0, KERNEL_H) {
            int id = tap_at(p, D, od, kd), ih = tap_at(p, H, oh, kh);
            if (!inside(id, p->axes[D].image) || !inside(ih, p->axes[H].image))
                continue;
            float row = 0.0f;
            ONE_BY_ONE(kw, 0, KERNEL_W) {
                int iw = tap_at(p, W, ow, kw);
                if (inside(iw, p->axes[W].image))
                    row += element_at(image, base + spatial_offset(&p->image, id, ih, iw)) *
                           MENDING_SCALE;
            }
            sum += row;
        }
    }
    return sum * window_share(p, od, oh, ow).s0;
}
