/* Each channel's Statistics, in one pass. The first vector gives the first pivot,
 * and now and then the pivot moves to the running mean. */
#define FIELDS 4
#define CUSTOM_BEGIN
#define CUSTOM_SETTLE
#define FOLDS_EACH_STEP
#define CAN_RESCALE
#include "common/reduce.h"

#include "common/moments.h"

typedef struct {
    Reduction shape;
    idx channels; /* without a blocked layout's padding */
    float eps;
} Params;

typedef struct {
    const Params *p;
    global float *mean, *variance, *factor, *bias;
    const global void *src;
} Task;

/* The moments of a vector's valid lanes about one pivot, in each lane. */
INLINE Acc moments_of(vec x, Place place, float pivot) {
    float squares = 0.0f, sum = 0.0f;
    UNROLLED(lane, WIDTH, LANES) {
        float d = !RAGGED || place.valid[lane] ? x[lane] - pivot : 0.0f;
        squares = fma(d, d, squares);
        sum += d;
    }
    bool counts = RAGGED || place.valid_count;
    return (Acc){{counts ? squares : 0.0f, (float)place.valid_count, pivot, counts ? sum : 0.0f}};
}

INLINE Acc begin(const Task *task, idx k, int lanes, Place place) {
    vec x = as_pivot(read_place(place, task->src) * place.unit);
    /* A masked lane holds another channel's value, and borrows a valid lane's instead. */
    if (ALONG_RUNS && (RAGGED || HAS_ONE_LANE)) {
        float borrowed = 0.0f;
        UNROLLED(lane, WIDTH, LANES)
            borrowed = place.valid[lane] ? x[lane] : borrowed;
        x = place.valid ? x : borrowed;
        if (HAS_ONE_LANE) {
            Acc first = moments_of(x, place, borrowed);
            x = as_pivot(borrowed + first.SUM / max(first.COUNT, 1.0f));
        }
    }
    return (Acc){{0.0f, 0.0f, x, 0.0f}};
}

INLINE Acc accumulate(const Task *task, Acc acc, Place place) {
    vec x = read_place(place, task->src) * place.unit, d = x - acc.PIVOT;
    if (HAS_ONE_LANE)
        return add_moments(acc, moments_of(x, place, acc.PIVOT.s0));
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

INLINE vec unit_for(const Task *task, Acc acc) {
    return unit_of_moments(acc, task->p->eps);
}

INLINE void finish(const Task *task, Acc acc, vec unit, idx k, int lanes) {
    Statistics found = statistics_of(acc, unit, task->p->eps);
    store_below(task->mean, task->p->channels, k, lanes, found.mean);
    store_below(task->variance, task->p->channels, k, lanes, found.variance);
    store_below(task->factor, task->p->channels, k, lanes, found.factor);
    store_below(task->bias, task->p->channels, k, lanes, found.bias);
}

#include <reduce_loop.h>

KERNEL batch_norm_statistics(Params p, global float *partials, const global float *restrict merged,
                             global float *mean, global float *variance, global float *factor,
                             global float *bias, const global void *restrict src) {
    Task task = {&p, mean, variance, factor, bias, src};
    REDUCE(&task, ((Stage){&p.shape, merged, partials}));
}
