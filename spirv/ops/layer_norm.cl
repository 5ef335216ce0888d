/* dst = scale * (src - mean) / sqrt(variance + eps) + shift, with each row's own statistics. */
// build: default
// build: sm_90 ptx=8.1
#define SOURCES 1
#define FIELDS 4
#define USED_FIELDS (SPEC(19) ? 1 : FIELDS)
#define HAS_PIVOT
#define CAN_RESCALE
#include "common/layer_norm.h"

#include "common/eltwise.h"
#include "common/moments.h"

#define HAS_SHIFT SPEC(24)
#define SAVES_STATISTICS SPEC(25)
/* 1 + the code of one of these eltwise functions to apply, or 0. */
#define ACTIVATION SPEC(26)
#define ACTIVATIONS (1 << RELU | 1 << SWISH | 1 << GELU_TANH | 1 << GELU_ERF)

typedef struct {
    const Params *p;
    global float *saved_mean, *saved_variance;
    const global float *mean, *variance;
    const global uchar *scale, *shift;
} Task;

/* The mean is taken from src in halves, whose difference cannot overflow. */
typedef struct {
    vec half_mean, factor, bias;
} Row;

INLINE Row enter(const Task *task, idx k, int lanes) {
    return (Row){0.0f, 0.0f, 0.0f};
}

INLINE Acc scan_for_pivot(Acc acc, Values values, ivec valid) {
    if (!RMS) {
        acc.COUNT = valid ? acc.COUNT + 1.0f : acc.COUNT;
        acc.SUM = valid ? acc.SUM + values.of[0] : acc.SUM;
    }
    return acc;
}

INLINE Acc choose_pivot(Acc acc) {
    if (RMS)
        return acc;
    vec count = sum_lanes(acc.COUNT);
    return (Acc){{0.0f, count, as_pivot(sum_lanes(acc.SUM) * rough_share(count)), 0.0f}};
}

INLINE Acc accumulate(const Task *task, Row row, Acc acc, Values values, Place place) {
    vec d = place.valid ? (RMS ? values.of[0] : values.of[0] - acc.PIVOT) : 0.0f;
    return (Acc){{fma(d, d, acc.SQUARES), acc.COUNT, acc.PIVOT, RMS ? 0.0f : acc.SUM + d}};
}

INLINE Acc close_chunk(Acc acc) {
    return (Acc){{sum_lanes(acc.SQUARES), acc.COUNT, acc.PIVOT, RMS ? 0.0f : sum_lanes(acc.SUM)}};
}

/* About the mean of both. */
INLINE Acc merge(Acc a, Acc b) {
    if (RMS)
        return add_moments(a, b);
    vec excess = fma(b.PIVOT - a.PIVOT, b.COUNT, a.SUM + b.SUM);
    vec pivot = as_pivot(fma(excess, rough_share(a.COUNT + b.COUNT), a.PIVOT));
    return add_moments(about(a, pivot), about(b, pivot));
}

INLINE vec unit_for(const Task *task, Acc acc) {
    return unit_of_moments(acc, task->p->eps);
}

INLINE Row conclude(const Task *task, Row row, Acc acc, vec unit, idx k, int lanes, bool stores) {
    const Params *p = task->p;
    Statistics found;
    if (PHASE == REWRITE_ONLY) {
        found = about_zero(read_per_row(per_row(p, task->variance), k, lanes), 1.0f, p->eps);
        found.mean = RMS ? 0.0f : read_per_row(per_row(p, task->mean), k, lanes);
    } else if (RMS) {
        found = about_zero(acc.SQUARES * p->inverse_length, unit, p->eps);
    } else {
        found = statistics_of(about(acc, rough_mean(acc)), unit, p->eps);
    }
    if (SAVES_STATISTICS && stores) {
        if (!RMS)
            put(per_row(p, task->saved_mean), k, lanes, found.mean);
        put(per_row(p, task->saved_variance), k, lanes, found.variance);
    }
    return (Row){0.5f * found.mean, RMS ? found.factor : 2.0f * found.factor, found.bias};
}

INLINE Output emit(const Task *task, Row row, Values values, Place place) {
    const Params *p = task->p;
    vec x = values.of[0], factor = of_row(row.factor);
    vec y =
        RMS ? x * factor : fma(fma(x, (vec)0.5f, -of_row(row.half_mean)), factor, of_row(row.bias));
    vec scale = HAS_SCALE ? per_column(p, task->scale, place) : 1.0f;
    y = HAS_SHIFT ? fma(y, scale, per_column(p, task->shift, place)) : y * scale;
    if (ACTIVATION)
        y = apply_eltwise((1 << (ACTIVATION - 1)) & ACTIVATIONS, ACTIVATION - 1, y, p->alpha,
                          p->beta);
    return (Output){y};
}

#include <rows_loop.h>

KERNEL layer_norm(Params p, ROWS_PARAMETERS, global float *saved_mean, global float *saved_variance,
                  const global float *restrict mean, const global float *restrict variance,
                  const global uchar *restrict scale,
                  const global uchar *restrict shift ROWS_MEMORY) {
    Task task = {&p, saved_mean, saved_variance, mean, variance, scale, shift};
    FOR_EACH_ROW(&task, ROWS_JOB(p.shape));
}
