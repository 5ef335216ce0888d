/* The arithmetic of pooling's forward pass. */
#pragma once

#include "post_ops.h"
#include "window.h"

typedef struct {
    const Pooling *p;
    Tensor image, pooled, workspace;
    local uchar *stage;
    const PostOps *post_ops;
    Attempt attempt;
} Task;

/* Where precision is to spare, each tap is divided instead of the sum, which then cannot overflow. */
INLINE bool divides_taps(void) {
    return ALGORITHM == AVERAGE && type_of(IMAGE) == BF16 && type_of(POOLED) == BF16 && !POST_COUNT;
}

INLINE bool sum_can_overflow(void) {
    return !is_maximum() && can_overflow(IMAGE) && !divides_taps();
}

/* Whether a sum that overflowed shows in what is stored, so that a second attempt can mend it. */
INLINE bool is_watched(void) {
    return sum_can_overflow() && !is_integer(type_of(POOLED)) && !POST_COUNT;
}

INLINE bool mends(const Task *task) {
    return is_second(task->attempt, is_watched());
}

/* Where it would not show, the terms shrink at once, by the least power of two that is safe. */
INLINE int headroom_bits(void) {
    bool shrinks = sum_can_overflow() && !is_watched();
    return shrinks ? log2_of(2 * KERNEL_D * KERNEL_H * KERNEL_W - 1) : 0;
}

INLINE bool scales_terms(void) {
#ifdef CPU_SCHEDULE
    return !is_maximum() && can_overflow(IMAGE);
#else
    return divides_taps() || headroom_bits();
#endif
}

INLINE float term_scale(const Task *task) {
    if (divides_taps())
        return 1.0f / (KERNEL_D * KERNEL_H * KERNEL_W);
    return mends(task) ? SHRINK : as_float((127 - headroom_bits()) << 23);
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
INLINE Pooled add_tap(const Task *task, Pooled acc, vec x, ivec tap, ivec valid) {
    if (!scales_terms())
        return combine(acc, x, tap, valid);
    return (Pooled){valid ? fma(x, (vec)term_scale(task), acc.value) : acc.value, 0};
}

/* The index of a window among the post-ops' operands. */
INLINE idx post_op_index(const Pooling *p, idx plane, int od, int oh, int ow) {
    idx position = (od * p->axes[H].pooled + oh) * p->axes[W].pooled + ow;
    return plane * p->plane_pitch + position * p->position_pitch;
}

/* The value to store for a whole window, which is still shrunk if the task `mends`. */
INLINE vec conclude(const Task *task, vec y, idx plane, int od, int oh, ivec ow, int lanes) {
    const Pooling *p = task->p;
    if (!is_maximum() && !divides_taps()) {
        vec count = counted_taps(p, D, od) * counted_taps(p, H, oh) * counted_taps(p, W, ow);
        bool rounds = is_integer(type_of(POOLED)) || POST_COUNT;
        y = rounds ? quotient(y, count) : y * share_of(count);
        y = headroom_bits() ? y * as_float((127 + headroom_bits()) << 23) : y;
    }
    if (is_watched())
        watch(task->attempt.probe, y);
    return apply_post_ops(task->post_ops, post_op_index(p, plane, od, oh, ow.s0), lanes, y);
}
