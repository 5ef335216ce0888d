/* Each channel's mean and biased variance, in one pass.
 *
 * An accumulator sums d and d^2 for d = x - pivot. The pivot is moved to the running mean now and
 * then, so nothing cancels when the mean dwarfs the spread or the first value is an outlier. */
#define FIELDS 4
#define CUSTOM_BEGIN
#define CUSTOM_SETTLE
#include "common/reduce.h"

#define COUNT field[0]
#define PIVOT field[1]
#define SUM field[2]
#define SQUARES field[3]

typedef struct {
    Reduction shape;
    idx channels; /* without a blocked layout's padding */
} Params;

typedef struct {
    idx channels;
    global float *mean, *variance;
    const global void *src;
} Task;

INLINE Acc identity(void) {
    return (Acc){{0.0f, 0.0f, 0.0f, 0.0f}};
}

/* An infinite pivot would turn an infinite mean into NaN. */
INLINE vec as_pivot(vec x) {
    return fabs(x) < INFINITY ? x : 0.0f;
}

INLINE Acc about(Acc acc, vec pivot) {
    vec shift = acc.PIVOT - pivot;
    vec sum = fma(acc.COUNT, shift, acc.SUM);
    return (Acc){{acc.COUNT, pivot, sum, fma(shift, acc.SUM + sum, acc.SQUARES)}};
}

INLINE Acc begin(const Task *task, idx k, int lanes, Place place) {
    vec x = as_pivot(read_place(place, task->src));
    /* A masked lane holds another channel's value, and borrows a valid lane's instead. */
    if (RAGGED && ALONG_RUNS) {
        float borrowed = 0.0f;
        UNROLLED(lane, WIDTH, LANES)
            borrowed = place.valid[lane] ? x[lane] : borrowed;
        x = place.valid ? x : borrowed;
    }
    return (Acc){{0.0f, x, 0.0f, 0.0f}};
}

INLINE Acc absorb(const Task *task, Acc acc, Place place) {
    vec d = read_place(place, task->src) - acc.PIVOT;
    acc.COUNT = place.valid ? acc.COUNT + 1.0f : acc.COUNT;
    acc.SUM = place.valid ? acc.SUM + d : acc.SUM;
    acc.SQUARES = place.valid ? fma(d, d, acc.SQUARES) : acc.SQUARES;
    return acc;
}

/* Any value near the mean serves as a pivot, so a rough reciprocal will do. */
INLINE Acc settle(Acc acc) {
    vec share = native_recip(acc.COUNT < 1.0f ? 1.0f : acc.COUNT);
    return about(acc, as_pivot(fma(acc.SUM, share, acc.PIVOT)));
}

INLINE Acc merge(Acc a, Acc b) {
    a.PIVOT = a.COUNT == 0.0f ? b.PIVOT : a.PIVOT;
    b = about(b, a.PIVOT);
    return (Acc){{a.COUNT + b.COUNT, a.PIVOT, a.SUM + b.SUM, a.SQUARES + b.SQUARES}};
}

INLINE void finish(const Task *task, Acc acc, idx k, int lanes) {
    vec offset = acc.SUM / acc.COUNT;
    vec variance = max_or_nan(fma(-offset, offset, acc.SQUARES / acc.COUNT), 0.0f);
    lanes = min((idx)lanes, task->channels - k);
    write_evenly(4, (global uchar *)(task->mean + k), 1, lanes, as_uvec(acc.PIVOT + offset));
    write_evenly(4, (global uchar *)(task->variance + k), 1, lanes, as_uvec(variance));
}

#include <reduce_loop.h>

KERNEL batch_norm_statistics(Params p, global float *partials, const global float *restrict merged,
                             global float *mean, global float *variance,
                             const global void *restrict src) {
    Task task = {p.channels, mean, variance, src};
    REDUCE(&task, ((Stage){&p.shape, merged, partials}));
}
