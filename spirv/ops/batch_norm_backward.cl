/* diff_src = scale * s * (g - (diff_shift + (src - mean) * s * diff_scale) / size), where
 * s = 1 / sqrt(variance + eps) and g is diff_dst behind the ReLU mask. diff_addend = g.
 *
 * The two sums come as shares. A group has several scales, so its sums come weighted by them. */
#include "common/batch_norm_map.h"
#include "common/range.h"

/* Global statistics do not depend on src, so diff_src is just scale * s * g. */
#define GLOBAL_STATS SPEC(21)
#define HAS_ADDEND SPEC(22)

typedef struct {
    const Channels *channels;
    Tensor diff_src, diff_addend, src, diff_dst;
    const global uchar *mask;
    const global float *mean, *variance, *scale, *scale_share, *shift_share;
} Task;

typedef struct {
    vec factor, weight, mean, slope, offset;
} State;

typedef struct {
    vec diff_src, g;
} Result;

INLINE State prepare(const Task *task, idx i, int lanes) {
    ChannelLanes at = find_channels(task->channels, i, lanes);
    vec s = inverse_deviation(at, task->variance);
    if (GLOBAL_STATS)
        return (State){scaled(at, task->scale, s)};
    vec scale = scaled(at, task->scale, 1.0f);
    float room = GROUPED ? HEADROOM : room_beside(s, scale, lanes, HEADROOM);
    float worth = task->channels->share_worth * room;
    return (State){
        s * worth_of(room) * (GROUPED ? 1.0f : scale),
        GROUPED ? scale * room : room,
        per_mean(at, task->mean),
        per_mean(at, task->scale_share) * worth * s,
        per_mean(at, task->shift_share) * worth,
    };
}

typedef struct {
    vec g, src;
} Inputs;

INLINE Inputs gather(const Task *task, idx i, int lanes, bool is_cached) {
    idx offset = offset_of(task->src, i);
    vec g =
        apply_mask(task->mask, offset, lanes, load_again(task->diff_dst, offset, lanes, is_cached));
    return (Inputs){g, GLOBAL_STATS ? 0.0f : load_again(task->src, offset, lanes, is_cached)};
}

INLINE Result combine(State state, Inputs in) {
    vec g = in.g;
    if (GLOBAL_STATS)
        return (Result){state.factor * g, g};
    vec pull = fma(in.src - state.mean, state.slope, state.offset);
    return (Result){state.factor * fma(g, state.weight, -pull), g};
}

INLINE void deliver(const Task *task, Result result, idx i, int lanes) {
    put(task->diff_src, i, lanes, result.diff_src);
    if (HAS_ADDEND)
        put(task->diff_addend, i, lanes, result.g);
}

#include <map_loop.h>

KERNEL batch_norm_backward(Params p, global void *diff_src, global void *diff_addend,
                           const global void *src, const global void *diff_dst,
                           const global uchar *mask, const global float *mean,
                           const global float *variance, const global float *scale,
                           const global float *scale_share, const global float *shift_share) {
    Task task = {
        &p.channels,
        tensor(diff_src, DATA, &p.data),
        tensor(diff_addend, DATA, &p.data),
        tensor(src, DATA, &p.data),
        tensor(diff_dst, DATA, &p.data),
        mask,
        mean,
        variance,
        scale,
        scale_share,
        shift_share,
    };
    map(&task, &p.sweep);
}
