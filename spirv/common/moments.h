/* An accumulator of four fields for a mean and a variance. It sums d and d^2 for d = x - pivot. The
 * pivot is kept near the mean, so nothing cancels when the mean dwarfs the spread. */
#pragma once

#define SQUARES field[0]
#define COUNT field[1]
#define PIVOT field[2]
#define SUM field[3]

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
    return (Acc){{fma(shift, acc.SUM + sum, acc.SQUARES), acc.COUNT, pivot, sum}};
}

/* Any value near the mean serves as a pivot, so a rough reciprocal will do. */
INLINE vec rough_share(vec count) {
    return native_recip(count < 1.0f ? 1.0f : count);
}

INLINE vec rough_mean(Acc acc) {
    return as_pivot(fma(acc.SUM, rough_share(acc.COUNT), acc.PIVOT));
}

/* The sum of two accumulators with one pivot. */
INLINE Acc add_moments(Acc a, Acc b) {
    return (Acc){{a.SQUARES + b.SQUARES, a.COUNT + b.COUNT, a.PIVOT, a.SUM + b.SUM}};
}

typedef struct {
    vec mean, variance;
} Statistics;

INLINE Statistics statistics_of(Acc acc) {
    vec offset = acc.SUM / acc.COUNT;
    vec variance = max_or_nan(fma(-offset, offset, acc.SQUARES / acc.COUNT), 0.0f);
    return (Statistics){acc.PIVOT + offset, variance};
}
