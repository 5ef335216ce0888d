/* LRN's arithmetic for values and options of any size, where no step overflows or underflows. */
#pragma once

#include "long_sum.h"
#include "lrn.h"
#include "unbounded.h"

#define WINDOW_AXES 3
_Static_assert(WINDOW_AXES == 3, "EACH_IN_WINDOW has a loop for each");

/* The flat indices around `center`: on each of three axes, from `first` to `last` pitches away. */
typedef struct {
    idx base, center;
    idx pitches[WINDOW_AXES], first[WINDOW_AXES], last[WINDOW_AXES], lanes;
} Window;

#define EACH_IN_WINDOW(i, w)                                                                       \
    for (idx i##_a = (w).first[0], i; i##_a <= (w).last[0]; i##_a++)                               \
        for (idx i##_b = (w).first[1]; i##_b <= (w).last[1]; i##_b++)                              \
    _Pragma("nounroll") for (idx i##_c = (w).first[2];                                             \
                             i = (w).center + i##_a * (w).pitches[0] + i##_b * (w).pitches[1] +    \
                                 i##_c * (w).pitches[2],                                           \
                             i##_c <= (w).last[2];                                                 \
                             i##_c++)

INLINE vec load_in(Window w, Tensor t, idx i) {
    return load(t, w.base + offset_of(t, i), w.lanes);
}

INLINE Unbounded central(Window w, Tensor t) {
    return unbounded(load_in(w, t, w.center), 0);
}

INLINE vec scaled_squares(Window w, Tensor src, vec scale) {
    LongSum sum = {0};
    EACH_IN_WINDOW(i, w) {
        vec x = load_in(w, src, i) * scale;
        add_to_sum(&sum, x * x);
    }
    return total_of(sum);
}

/* Lanes whose `plain` sum comes near an end of the floats' range are summed again, rescaled. */
INLINE Unbounded sum_of_squares(Window w, Tensor src, vec plain) {
    ivec shift = plain > 0x1p120f ? -80 : plain < 0x1p-90f ? (ivec)90 : 0;
    if (any_lane(shift != 0, w.lanes))
        plain = scaled_squares(w, src, as_vec((127 + shift) << 23));
    return unbounded(plain, -2 * shift);
}

INLINE Unbounded alpha_of(const Response *r) {
    return unbounded(r->alpha_mantissa, (int)r->alpha_exponent);
}

/* A value times omega^-beta, and omega, at the window's center. */
typedef struct {
    Unbounded value, omega;
} Damped;

/* `squares` is the window's sum in plain floats. */
INLINE Damped damped(const Response *r, Window w, Tensor src, Tensor values, vec squares) {
    Unbounded omega = plus(unbounded(r->k, 0), times(alpha_of(r), sum_of_squares(w, src, squares)));
    Unbounded factor = power_of_size(omega, -r->beta);
    factor.mantissa *= omega.mantissa < 0.0f ? (vec)r->power_of_minus_one : 1.0f;
    return (Damped){times(central(w, values), factor), omega};
}

/* The term t, from the damped diff_dst. */
INLINE Unbounded term_of(Damped g, Unbounded x) {
    return over(times(g.value, x), g.omega);
}

INLINE vec unbounded_gradient(const Response *r, Unbounded x, Unbounded g, Unbounded t_sum) {
    Unbounded slope = times(alpha_of(r), unbounded(-r->beta, 1));
    return bounded(plus(g, times(slope, times(x, t_sum))));
}
