/* An accumulator of four fields for a mean and a variance. It sums d and d^2 for d = x - pivot. The
 * pivot is kept near the mean, so nothing cancels when the mean dwarfs the spread. */
#pragma once

#include "functions.h"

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

/* A pivot should be within an ulp or two of the mean. Only NVIDIA's quick reciprocal is as good. */
INLINE vec rough_share(vec count) {
    return quick_recip(count < 1.0f ? 1.0f : count);
}

INLINE vec rough_mean(Acc acc) {
    return as_pivot(fma(acc.SUM, rough_share(acc.COUNT), acc.PIVOT));
}

/* The sum of two accumulators with one pivot. */
INLINE Acc add_moments(Acc a, Acc b) {
    return (Acc){{a.SQUARES + b.SQUARES, a.COUNT + b.COUNT, a.PIVOT, a.SUM + b.SUM}};
}

INLINE Acc rescaled(Acc acc, vec factor) {
    return (Acc){{acc.SQUARES * factor * factor, acc.COUNT, acc.PIVOT * factor, acc.SUM * factor}};
}

/* Squares that underflow matter only beside a tiny eps, and a larger pivot rules them out. */
INLINE vec unit_of_moments(Acc acc, float eps) {
    return unit_of_squares(acc.SQUARES + eps, fabs(acc.PIVOT) < 0x1p-20f);
}

/* A value x is normalized to (x - mean) * factor + bias. The bias makes up for the rounding of the
 * mean, and the factor is right even where the variance does not fit. */
typedef struct {
    vec mean, variance, factor, bias;
} Statistics;

/* From a `variance` of values that were multiplied by `unit`. */
INLINE Statistics about_zero(vec variance, vec unit, float eps) {
    vec worth = worth_of(unit), true_variance = variance * worth * worth;
    ivec is_out = (unit > 1.0f) | ((unit < 1.0f) & (true_variance + eps == INFINITY));
    vec factor = rsqrt(is_out ? fma(eps * unit, unit, variance) : true_variance + eps);
    return (Statistics){0.0f, true_variance, is_out ? factor * unit : factor, 0.0f};
}

/* The accumulator's pivot must be its rough mean. Equal values then leave no trace of a spread. */
INLINE Statistics statistics_of(Acc acc, vec unit, float eps) {
    vec offset = acc.SUM / acc.COUNT, mean = acc.PIVOT + offset, worth = worth_of(unit);
    vec variance = max_or_nan(fma(-offset, offset, acc.SQUARES / acc.COUNT), 0.0f);
    Statistics found = about_zero(variance, unit, eps);
    found.mean = mean * worth;
    found.bias = ((mean - acc.PIVOT) - offset) * worth * found.factor;
    return found;
}
