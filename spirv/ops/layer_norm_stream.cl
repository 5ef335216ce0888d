/* What layer_norm.cl does, for a large and dense matrix. It first takes a row's moments about 0,
 * and again about the mean only if that is larger than the spread. */
// build: gpu
// build: sm_90 ptx=8.1
#define SOURCES 1
#define CAN_RESCALE
#include <row_stream.h>

#include "common/range.h"

typedef struct {
    vec field[4];
} Acc;

#include "common/moments.h"

#include <layer_norm_stream.h>

#define HAS_SHIFT SPEC(19)
#define SAVES_STATISTICS SPEC(20)

typedef struct {
    const Params *p;
    const global void *src, *scale, *shift;
    global float *mean, *variance;
} Task;

typedef struct {
    Columns scale, shift;
} Held;

INLINE Held hold(const Task *task, Seat seat) {
    return (Held){HAS_SCALE ? load_columns(seat, task->scale, SCALE_TYPE) : 1.0f,
                  HAS_SHIFT ? load_columns(seat, task->shift, SCALE_TYPE) : 0.0f};
}

INLINE void fetch_tile(const Task *task, Seat seat, idx row, int stage) {
    fetch_box(tile_of(seat, task->src, row, stage, 0), gate_of(seat, stage));
}

/* The row's, from a member's values `d` less the `pivot`. */
INLINE Acc moments_of(Seat seat, Columns d, float pivot, int *merges) {
    float2 sums = 0.0f;
    EACH_COLUMN(c)
    sums = (float2)(fma(d[c], d[c], sums.x), RMS ? 0.0f : sums.y + d[c]);
    sums = sum_over_team(seat, sums, merges);
    return (Acc){{sums.x, (float)seat.shape->length, pivot, RMS ? 0.0f : sums.y}};
}

/* The moments `acc` of `x` once more, about their mean. */
INLINE Acc recentred(Seat seat, Columns x, Acc acc, int *merges) {
    if (RMS)
        return acc;
    float pivot = rough_mean(acc).s0;
    EACH_COLUMN(c)
    x[c] = has_column(seat, c) ? x[c] - pivot : 0.0f;
    return moments_of(seat, x, pivot, merges);
}

INLINE Statistics statistics_of_row(const Params *p, Seat seat, Columns x, int *merges) {
    Acc acc = moments_of(seat, x, 0.0f, merges);
    float mean = acc.SUM.s0 * p->inverse_length, unit = unit_of_moments(acc, p->eps).s0;
    bool cancels = !RMS && 2.0f * mean * acc.SUM.s0 > acc.SQUARES.s0;
    if (!RARELY(any_in_step(cancels | (unit != 1.0f)))) {
        float variance = fma(acc.SQUARES.s0, p->inverse_length, RMS ? -0.0f : -mean * mean);
        return (Statistics){mean, variance, rsqrt(variance + p->eps), 0.0f};
    }
    acc = recentred(seat, x, acc, merges);
    unit = unit_of_moments(acc, p->eps).s0;
    if (any_in_step(unit != 1.0f))
        acc = recentred(seat, x * unit, moments_of(seat, x * unit, 0.0f, merges), merges);
    if (RMS)
        return about_zero(acc.SQUARES * p->inverse_length, unit, p->eps);
    return statistics_of(about(acc, rough_mean(acc)), unit, p->eps);
}

INLINE void take_row(const Task *task, Seat seat, Held *held, Row row, int *merges) {
    Columns x = row.exists ? read_columns(seat, row, 0) : 0.0f;
    Statistics found = statistics_of_row(task->p, seat, x, merges);
    if (!row.exists)
        return;
    if (SAVES_STATISTICS && seat.first_column + seat.member == 0) {
        task->variance[row.first + row.number] = found.variance.s0;
        if (!RMS)
            task->mean[row.first + row.number] = found.mean.s0;
    }
    /* The mean is taken from src in halves, whose difference cannot overflow. */
    Columns halves = fma(x, (Columns)0.5f, (Columns)(-0.5f * found.mean.s0));
    Columns y = RMS ? x * found.factor.s0
                    : fma(halves, (Columns)(2.0f * found.factor.s0), (Columns)found.bias.s0);
    write_columns(seat, row, HAS_SHIFT ? fma(y, held->scale, held->shift) : y * held->scale);
}

#include <row_stream_loop.h>

KERNEL layer_norm_stream(Params p, local uint4 *shared, global void *dst, global float *mean,
                         global float *variance, const global void *src, const global void *scale,
                         const global void *shift) {
    Seat seat = take_seat(&p.shape, (local uchar *)shared);
    Task task = {&p, src, scale, shift, mean, variance};
    stream_rows(&task, seat, dst);
}
