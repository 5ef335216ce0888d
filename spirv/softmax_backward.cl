/* diff_src = y * (g - the sum of y * g) for y = dst and g = diff_dst, or after a logarithm
 * g - exp(y) * the sum of g. */
#define SOURCES 2
#define FIELDS 1
#define MAX_HELD 4
#define IS_SUMMED(s) ((s) == 1 || !SPEC(19))
#include "common/functions.h"
#include "common/rows.h"

#define TAKES_LOG SPEC(19)

#define SUM field[0]

typedef int Task;
typedef vec Row;

INLINE Row enter(const Task *task, idx k, int lanes) {
    return 0.0f;
}

INLINE Acc identity(void) {
    return (Acc){{0.0f}};
}

INLINE Acc absorb(const Task *task, Row row, Acc acc, Values values, Place place) {
    vec y = values.of[0], g = values.of[1];
    return (Acc){{place.valid ? (TAKES_LOG ? acc.SUM + g : fma(y, g, acc.SUM)) : acc.SUM}};
}

INLINE Acc close_chunk(Acc acc) {
    return (Acc){{sum_lanes(acc.SUM)}};
}

INLINE Acc merge(Acc a, Acc b) {
    return (Acc){{a.SUM + b.SUM}};
}

INLINE Row conclude(const Task *task, Row row, Acc acc, idx k, int lanes, bool stores) {
    return acc.SUM;
}

INLINE Output emit(const Task *task, Row sum, Values values, Place place) {
    vec y = values.of[0], g = values.of[1];
    return (Output){TAKES_LOG ? fma(quick_exp(y), -sum, g) : y * (g - sum)};
}

#include <rows_loop.h>

KERNEL softmax_backward(Rows shape, ROWS_PARAMETERS ROWS_MEMORY) {
    FOR_EACH_ROW(0, ROWS_JOB(shape));
}
