/* dst = exp(src - max) / the sum of those, or its logarithm. */
// build: default
// build: sm_90 ptx=8.1
#define SOURCES 1
#define FIELDS 2
#define CAN_STRIDE
#define HAS_PIVOT
#define PIVOT_IS_MAXIMUM
#define CACHES_VALUES (!SPEC(19))
#include "common/functions.h"
#include "common/rows.h"

#define TAKES_LOG SPEC(19)

#define PEAK field[0]
#define SUM field[1]

typedef struct {
    Rows shape;
} Params;

typedef int Task;

typedef struct {
    vec peak, correction;
} Row;

INLINE Row enter(const Task *task, idx k, int lanes) {
    return (Row){0.0f, 0.0f};
}

/* A finite peak lets a chunk of only -inf sum to 0. A NaN or +inf makes the sum NaN. */
INLINE Acc identity(void) {
    return (Acc){{-FLT_MAX, 0.0f}};
}

INLINE Acc scan_for_pivot(Acc acc, Values values, ivec valid) {
    acc.PEAK = valid ? larger(acc.PEAK, values.of[0]) : acc.PEAK;
    return acc;
}

INLINE Acc choose_pivot(Acc acc) {
    return (Acc){{max_lanes(acc.PEAK), 0.0f}};
}

INLINE vec cache_value(Acc acc, Values values) {
    return quick_exp(values.of[0] - acc.PEAK);
}

INLINE Acc accumulate(const Task *task, Row row, Acc acc, Values values, Place place) {
    acc.SUM = place.valid ? acc.SUM + cache_value(acc, values) : acc.SUM;
    return acc;
}

INLINE Acc close_chunk(Acc acc) {
    return (Acc){{acc.PEAK, sum_lanes(acc.SUM)}};
}

INLINE Acc merge(Acc a, Acc b) {
    ivec keeps = a.PEAK > b.PEAK;
    vec share = quick_exp(-fabs(a.PEAK - b.PEAK));
    return (Acc){
        {keeps ? a.PEAK : b.PEAK, fma(keeps ? b.SUM : a.SUM, share, keeps ? a.SUM : b.SUM)}};
}

INLINE Row conclude(const Task *task, Row row, Acc acc, vec unit, idx k, int lanes, bool stores) {
    if (!TAKES_LOG)
        return (Row){acc.PEAK, quick_recip(acc.SUM)};
    return (Row){acc.PEAK, HAS_ONE_ROW ? log(acc.SUM.s0) : log(acc.SUM)};
}

INLINE Output emit(const Task *task, Row row, Values values, Place place) {
    vec below = values.of[0] - row.peak;
    return (Output){TAKES_LOG ? below - row.correction : quick_exp(below) * row.correction};
}

INLINE Output emit_cached(Row row, vec cached) {
    return (Output){cached * row.correction};
}

#include <rows_loop.h>

KERNEL softmax(Params p, ROWS_PARAMETERS ROWS_MEMORY) {
    FOR_EACH_ROW(0, ROWS_JOB(p.shape));
}
