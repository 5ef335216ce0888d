/* dst = scale * (src - mean) / sqrt(variance + eps) + shift, with the fused add and ReLU. */
#pragma once

#include "batch_norm_map.h"
#include "post_ops.h"

#define HAS_SHIFT SPEC(21)
#define HAS_ADDEND SPEC(22)
#define HAS_RELU SPEC(23)
/* Set when `spread` and `bias` are the factor and the bias of moments.h, and not a given variance.
 */
#define OWN_STATS SPEC(26)

typedef struct {
    const Channels *channels;
    Tensor dst, src, addend;
    global uchar *mask;
    const global void *mean, *spread, *bias, *scale, *shift;
    const PostOps *post_ops;
} Task;

#define BATCH_NORM_PARAMETERS                                                                      \
    Params p, global void *dst, global uchar *mask, const global void *src,                        \
        const global void *addend, const global void *mean, const global void *spread,             \
        const global float *bias, const global void *scale, const global void *shift
#define BATCH_NORM_TASK(post_ops)                                                                  \
    {&p.channels,                                                                                  \
     tensor(dst, DATA, &p.data),                                                                   \
     tensor(src, DATA, &p.data),                                                                   \
     tensor(addend, DATA, &p.data),                                                                \
     mask,                                                                                         \
     mean,                                                                                         \
     spread,                                                                                       \
     bias,                                                                                         \
     scale,                                                                                        \
     shift,                                                                                        \
     post_ops}

/* The mean is not folded into the shift: that would cancel when it dwarfs the spread. All is worked
 * out in halves, so that the difference from src cannot overflow. */
typedef struct {
    vec half_mean, factor, half_shift;
} State;

typedef vec Result;

INLINE State prepare(const Task *task, idx i, int lanes) {
    ChannelLanes at = find_channels(task->channels, i, lanes);
    vec factor = OWN_STATS ? per_mean(at, task->spread) : inverse_deviation(at, task->spread);
    vec scale = scaled(at, task->scale, 1.0f);
    vec shift = HAS_SHIFT ? per_channel(at, task->shift, SCALE_TYPE) : 0.0f;
    if (OWN_STATS)
        shift = fma(per_mean(at, task->bias), scale, shift);
    return (State){0.5f * per_mean(at, task->mean), factor * scale, 0.5f * shift};
}

typedef struct {
    vec src, addend;
} Inputs;

INLINE Inputs gather(const Task *task, idx i, int lanes, bool is_cached) {
    idx offset = offset_of(task->src, i);
    vec src = load_again(task->src, offset, lanes, is_cached);
    return (Inputs){src, HAS_ADDEND ? load_next(task->addend, offset, lanes) : 0.0f};
}

INLINE Result combine(State state, Inputs in) {
    vec y = fma(fma(in.src, (vec)0.5f, -state.half_mean), state.factor, state.half_shift);
    return HAS_ADDEND ? fma(y, (vec)2.0f, in.addend) : y + y;
}

INLINE void deliver(const Task *task, Result y, idx i, int lanes) {
    idx offset = offset_of(task->dst, i);
    if (MASK_BITS)
        store_mask(task->mask, offset, lanes, pack_mask(~(y <= 0.0f), lanes));
    if (HAS_RELU)
        y = max_or_nan(y, 0.0f);
#ifdef WITH_POST_OPS
    y = apply_post_ops(task->post_ops, i, lanes, y);
#endif
    store(task->dst, offset, lanes, y);
}

#include <map_loop.h>
