/* diff_shift = the sum of g, and diff_scale = the sum of g * (src - mean) / sqrt(variance + eps),
 * where g is diff_dst behind the ReLU mask. Each goes out as a share, and whole if STORED. */
#define FIELDS 3
#define SAVED_FIELDS 2
#define CUSTOM_BEGIN
#define CAN_RESCALE
#include "common/batch_norm.h"
#include "common/reduce.h"

/* Which of these are wanted, as bits. */
#define STORED SPEC(21)

enum Stored { DIFF_SCALE, DIFF_SHIFT };

#define SUM field[0]
#define MOMENT field[1]
#define MEAN field[2]

typedef struct {
    Reduction shape;
    Channels channels;
} Params;

typedef struct {
    const Channels *channels;
    global float *scale_share, *shift_share, *diff_scale, *diff_shift;
    const global void *src, *diff_dst;
    const global uchar *mask;
    const global float *mean, *variance;
} Task;

INLINE Acc identity(void) {
    return (Acc){{0.0f, 0.0f, 0.0f}};
}

INLINE Acc begin(const Task *task, idx k, int lanes, Place place) {
    vec mean = per_mean(find_channels(task->channels, k, lanes), task->mean);
    return (Acc){{0.0f, 0.0f, ALONG_RUNS ? mean.s0 : mean}};
}

INLINE Acc accumulate(const Task *task, Acc acc, Place place) {
    vec g = apply_mask(task->mask, place.offset, place.lanes, read_place(place, task->diff_dst));
    g *= place.unit;
    vec centred = read_place(place, task->src) - acc.MEAN;
    acc.SUM = place.valid ? acc.SUM + g : acc.SUM;
    acc.MOMENT = place.valid ? fma(g, centred, acc.MOMENT) : acc.MOMENT;
    return acc;
}

INLINE Acc merge(Acc a, Acc b) {
    return (Acc){{a.SUM + b.SUM, a.MOMENT + b.MOMENT, a.MEAN}};
}

INLINE vec unit_for(const Task *task, Acc acc) {
    return unit_of_gradient(acc.MOMENT, acc.SUM);
}

INLINE Acc rescaled(Acc acc, vec factor) {
    return (Acc){{acc.SUM * factor, acc.MOMENT * factor, acc.MEAN}};
}

INLINE void finish(const Task *task, Acc acc, vec unit, idx k, int lanes) {
    const Channels *channels = task->channels;
    idx count = channels->count;
    vec variance = 1.0f, worth = worth_of(unit), share = channels->share;
    UNROLLED(lane, WIDTH, lanes) {
        idx at = min(k + lane, count - 1);
        variance[lane] = task->variance[GROUPED ? locate(GROUP, &channels->groups.view, at) : at];
    }
    vec s = rsqrt(variance + channels->eps);
    store_below(task->scale_share, count, k, lanes, acc.MOMENT * (s * share) * worth);
    store_below(task->shift_share, count, k, lanes, acc.SUM * (share * worth));
    if (STORED & 1 << DIFF_SCALE)
        store_below(task->diff_scale, count, k, lanes, acc.MOMENT * s * worth);
    if (STORED & 1 << DIFF_SHIFT)
        store_below(task->diff_shift, count, k, lanes, acc.SUM * worth);
}

#include <reduce_loop.h>

KERNEL batch_norm_sums(Params p, global float *partials, const global float *restrict merged,
                       global float *scale_share, global float *shift_share,
                       global float *diff_scale, global float *diff_shift,
                       const global void *restrict src, const global void *restrict diff_dst,
                       const global uchar *restrict mask, const global float *restrict mean,
                       const global float *restrict variance, const global float *scale) {
    /* Asked for now, these are in the cache when the sums are done and the next pass starts. */
    idx line =
        (group_index() * get_local_size(1) + get_local_id(1)) * get_local_size(0) + get_local_id(0);
    if (MERGING && !GROUPED && line * 8 < p.channels.count) {
        prefetch(variance + line * 8, 1);
        prefetch(mean + line * 8, 1);
        if (HAS_SCALE)
            prefetch(scale + line * 8, 1);
    }
    Task task = {&p.channels, scale_share, shift_share, diff_scale, diff_shift,
                 src,         diff_dst,    mask,        mean,       variance};
    REDUCE(&task, ((Stage){&p.shape, merged, partials}));
}
