/* diff_src = y * (g - the sum of y * g) for y = dst and g = diff_dst, or after a logarithm
 * g - exp(y) * the sum of g. */
// build: default
// build: sm_90 ptx=8.1
#define SOURCES 2
#define FIELDS 1
#define MAX_HELD 4
#define CAN_RESCALE
#define CAN_STRIDE
#define IS_SUMMED(s) ((s) == 1 || !SPEC(19))
#include "common/functions.h"
#include "common/rows.h"

#define TAKES_LOG SPEC(19)

#define SUM field[0]

typedef struct {
    Rows shape;
} Params;

typedef int Task;

/* After a logarithm, a rescaled sum hands twice so many bits of its worth to exp(y). */
#define LIFT 16

/* After a logarithm, `worth` is 0 or LIFT. */
typedef struct {
    vec sum, worth;
} Row;

INLINE Row enter(const Task *task, idx k, int lanes) {
    return (Row){0.0f, 1.0f};
}

INLINE Acc identity(void) {
    return (Acc){{0.0f}};
}

INLINE Acc accumulate(const Task *task, Row row, Acc acc, Values values, Place place) {
    vec y = values.of[0], g = values.of[1];
    return (Acc){{place.valid ? (TAKES_LOG ? acc.SUM + g : fma(y, g, acc.SUM)) : acc.SUM}};
}

INLINE Acc close_chunk(Acc acc) {
    return (Acc){{sum_lanes(acc.SUM)}};
}

INLINE Acc merge(Acc a, Acc b) {
    return (Acc){{a.SUM + b.SUM}};
}

INLINE vec unit_for(const Task *task, Acc acc) {
    return unit_of_sum(acc.SUM);
}

INLINE Acc rescaled(Acc acc, vec factor) {
    return (Acc){{acc.SUM * factor}};
}

INLINE Row conclude(const Task *task, Row row, Acc acc, vec unit, idx k, int lanes, bool stores) {
    if (TAKES_LOG)
        return (Row){unit == 1.0f ? acc.SUM : acc.SUM * (worth_of(unit) / (1L << 2 * LIFT)),
                     unit == 1.0f ? (vec)0.0f : (vec)LIFT};
    return (Row){acc.SUM, worth_of(unit)};
}

INLINE Output emit(const Task *task, Row row, Values values, Place place) {
    vec y = values.of[0], g = values.of[1];
    row = (Row){of_row(row.sum), of_row(row.worth)};
    if (TAKES_LOG) {
        /* exp(y) may underflow where its product with the sum does not. */
        vec root = quick_exp2(fma(y, (vec)(M_LOG2E_F / 2), row.worth));
        return (Output){fma(root * row.sum, -root, g)};
    }
    /* The difference of two halves cannot overflow. */
    return (Output){(y + y) * fma(g, (vec)0.5f, row.sum * (-0.5f * row.worth))};
}

#include <rows_loop.h>

KERNEL softmax_backward(Params p, ROWS_PARAMETERS ROWS_MEMORY) {
    FOR_EACH_ROW(0, ROWS_JOB(p.shape));
}
