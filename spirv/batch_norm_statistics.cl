/* Each channel's mean and biased variance, in one pass. The first value is the first pivot, and
 * now and then the pivot moves to the running mean. */
#define FIELDS 4
#define CUSTOM_BEGIN
#define CUSTOM_SETTLE
#include "common/reduce.h"

#include "common/moments.h"

typedef struct {
    Reduction shape;
    idx channels; /* without a blocked layout's padding */
} Params;

typedef struct {
    idx channels;
    global float *mean, *variance;
    const global void *src;
} Task;

INLINE Acc begin(const Task *task, idx k, int lanes, Place place) {
    vec x = as_pivot(read_place(place, task->src));
    /* A masked lane holds another channel's value, and borrows a valid lane's instead. */
    if (RAGGED && ALONG_RUNS) {
        float borrowed = 0.0f;
        UNROLLED(lane, WIDTH, LANES)
            borrowed = place.valid[lane] ? x[lane] : borrowed;
        x = place.valid ? x : borrowed;
    }
    return (Acc){{0.0f, 0.0f, x, 0.0f}};
}

INLINE Acc absorb(const Task *task, Acc acc, Place place) {
    vec d = read_place(place, task->src) - acc.PIVOT;
    acc.COUNT = place.valid ? acc.COUNT + 1.0f : acc.COUNT;
    acc.SUM = place.valid ? acc.SUM + d : acc.SUM;
    acc.SQUARES = place.valid ? fma(d, d, acc.SQUARES) : acc.SQUARES;
    return acc;
}

INLINE Acc settle(Acc acc) {
    return about(acc, rough_mean(acc));
}

INLINE Acc merge(Acc a, Acc b) {
    a.PIVOT = a.COUNT == 0.0f ? b.PIVOT : a.PIVOT;
    return add_moments(a, about(b, a.PIVOT));
}

INLINE void finish(const Task *task, Acc acc, idx k, int lanes) {
    Statistics found = statistics_of(acc);
    lanes = min((idx)lanes, task->channels - k);
    write_evenly(4, (global uchar *)(task->mean + k), 1, lanes, as_uvec(found.mean));
    write_evenly(4, (global uchar *)(task->variance + k), 1, lanes, as_uvec(found.variance));
}

#include <reduce_loop.h>

KERNEL batch_norm_statistics(Params p, global float *partials, const global float *restrict merged,
                             global float *mean, global float *variance,
                             const global void *restrict src) {
    Task task = {p.channels, mean, variance, src};
    REDUCE(&task, ((Stage){&p.shape, merged, partials}));
}
