/* diff_src = s * (g - mean(g) - z * mean(g * z)), where s = 1 / sqrt(variance + eps),
 * z = (src - mean) * s and g = scale * diff_dst. The same pass may sum the terms of diff_scale and
 * diff_shift down the columns, times HEADROOM.
 *
 * Batch normalization is the same with a channel as the row, but has one scale for each row. */
// build: default
// build: sm_90 ptx=8.1
#define SOURCES 2
#define FIELDS 2
#define USED_FIELDS (SPEC(19) ? 1 : FIELDS)
#define COLUMN_FIELDS 2
#define MAX_HELD 4
#define CAN_RESCALE
#include "common/layer_norm.h"

#define SCALES_ROWS SPEC(24)
/* Set when each row's own diff_scale, or diff_shift, is stored. */
#define STORES_DIFF_SCALE SPEC(25)
#define STORES_DIFF_SHIFT SPEC(26)

#define MOMENT field[0]
#define SUM field[1]

typedef struct {
    const Params *p;
    const global float *mean, *variance;
    const global uchar *scale;
    global float *diff_scale, *diff_shift;
} Task;

typedef struct {
    vec mean, variance, s, factor, slope, offset, room;
} Row;

INLINE Row enter(const Task *task, idx k, int lanes) {
    vec mean = RMS ? 0.0f : read_per_row(per_row(task->p, task->mean), k, lanes);
    return (Row){mean, read_per_row(per_row(task->p, task->variance), k, lanes)};
}

INLINE vec centred(Row row, Values values) {
    return RMS ? values.of[0] : values.of[0] - row.mean;
}

INLINE vec scaled_gradient(const Task *task, Values values, Place place) {
    return HAS_SCALE ? values.of[1] * per_column(task->p, task->scale, place) : values.of[1];
}

INLINE Acc identity(void) {
    return (Acc){{0.0f, 0.0f}};
}

INLINE Acc accumulate(const Task *task, Row row, Acc acc, Values values, Place place) {
    vec g = scaled_gradient(task, values, place);
    acc.MOMENT = place.valid ? fma(g, centred(row, values), acc.MOMENT) : acc.MOMENT;
    if (!RMS)
        acc.SUM = place.valid ? acc.SUM + g : acc.SUM;
    return acc;
}

INLINE Acc close_chunk(Acc acc) {
    return (Acc){{sum_lanes(acc.MOMENT), RMS ? 0.0f : sum_lanes(acc.SUM)}};
}

INLINE Acc merge(Acc a, Acc b) {
    return (Acc){{a.MOMENT + b.MOMENT, a.SUM + b.SUM}};
}

INLINE vec unit_for(const Task *task, Acc acc) {
    return unit_of_gradient(acc.MOMENT, acc.SUM);
}

INLINE Acc rescaled(Acc acc, vec factor) {
    return (Acc){{acc.MOMENT * factor, acc.SUM * factor}};
}

INLINE Row conclude(const Task *task, Row row, Acc acc, vec unit, idx k, int lanes, bool stores) {
    const Params *p = task->p;
    row.s = of_row(rsqrt(of_row(row.variance) + p->eps));
    vec scale =
        SCALES_ROWS ? read_per_row(per_row(p, (const global float *)task->scale), k, lanes) : 1.0f;
    row.room = SCALES_ROWS ? room_beside(row.s, scale, lanes, HEADROOM) : HEADROOM;
    row.factor = row.s * worth_of(row.room) * scale;
    vec worth = worth_of(unit), share = p->inverse_length * row.room * worth;
    if (STORES_DIFF_SCALE && stores)
        put(per_row(p, task->diff_scale), k, lanes, acc.MOMENT * row.s * worth);
    if (STORES_DIFF_SHIFT && stores)
        put(per_row(p, task->diff_shift), k, lanes, acc.SUM * worth);
    row.slope = acc.MOMENT * row.s * share;
    row.offset = RMS ? 0.0f : acc.SUM * share;
    return row;
}

/* Given statistics do not depend on src, so diff_src is then just s * g. */
INLINE Output emit(const Task *task, Row row, Values values, Place place) {
    values = in_unit(values, of_row(row.room));
    vec g = scaled_gradient(task, values, place), z = centred(row, values) * of_row(row.s);
    g = PHASE == REWRITE_ONLY ? g : g - fma(z, of_row(row.slope), of_row(row.offset));
    return (Output){of_row(row.factor) * g, {values.of[1] * z, values.of[1]}};
}

#include <rows_loop.h>

KERNEL layer_norm_backward(Params p, ROWS_PARAMETERS, global float *diff_scale,
                           global float *diff_shift, const global float *restrict mean,
                           const global float *restrict variance,
                           const global uchar *restrict scale ROWS_MEMORY) {
    Task task = {&p, mean, variance, scale, diff_scale, diff_shift};
    FOR_EACH_ROW(&task, ROWS_JOB(p.shape));
}
