/* The far tails of eltwise.h's functions, where an exponential leaves float32's range though its
 * product with the other factors does not. Few vectors have such a lane, and take a detour. */
#pragma once

#include "functions.h"

/* Below e to this power, 1 + e^x is 1, and e^x alone will soon underflow. */
#define TAIL_START -80.0f
/* Down to here normal_cdf is good to four digits of its own value. */
#define NORMAL_TAIL_START -7.0f

/* In the lanes that it `covers`, a function or a slope is weight * e^exponent. */
typedef struct {
    ivec covers;
    vec weight, exponent;
    ivec is_far; /* on either side */
} Tail;

INLINE Tail exponential_tail(vec exponent, vec weight) {
    return (Tail){exponent<TAIL_START, weight, exponent, fabs(exponent)> - TAIL_START};
}

INLINE Tail normal_tail(vec x, vec weight) {
    return (Tail){x<NORMAL_TAIL_START, weight, -0.5f * x * x, fabs(x)> - NORMAL_TAIL_START};
}

/* A CPU also takes the detour at the other end, and so can count on tame exponents without it. */
INLINE bool has_tail(Tail tail) {
#ifdef CPU_SCHEDULE
    return RARELY(any_lane(tail.is_far, LANES));
#else
    return RARELY(any_lane(tail.covers, LANES));
#endif
}

/* Replaces `x` by an `expression` of it and of `g`, which is used up. A GPU takes one lane at a
 * time, so that the detour costs the usual path no registers. */
#ifdef CPU_SCHEDULE
#define DETOUR(x, g, expression) x = ((void)g, expression)
#else
#define DETOUR(x, g, expression)                                                                   \
    _Pragma("nounroll") for (int turn = 0; turn < LANES; turn++) {                                 \
        x = rotated(x, (expression).s0);                                                           \
        g = rotated(g, g.s0);                                                                      \
    }

INLINE vec rotated(vec values, float last) {
    EACH_LANE(lane)
        values[lane] = lane + 1 < LANES ? values[(lane + 1) % WIDTH] : last;
    return values;
}
#endif

/* g times the tail of a function of x, and `usual` in the other lanes. */
INLINE vec with_tail(Tail tail, vec x, vec g, vec usual) {
    vec exponent = tail.exponent < -340.0f ? -340.0f : tail.exponent;
    vec root = quick_exp2((exponent > 340.0f ? 340.0f : exponent) * (M_LOG2E_F / 4));
    vec weight = tail.weight < -FLT_MAX ? -FLT_MAX : tail.weight;
    vec y = (g * root) * (weight * root) * root * root;
    return (tail.covers & (fabs(x) < INFINITY)) ? y : usual;
}

#define NORMAL_PEAK (0.5f * M_2_SQRTPI_F * M_SQRT1_2_F)

/* -x * normal_cdf(x) over the density at x, by its asymptotic series. */
INLINE vec mills_product(vec x) {
    vec t = quick_recip(x * x);
    return HORNER(t, HORNER(t, HORNER(t, HORNER(t, (vec)105.0f, -15.0f), 3.0f), -1.0f), 1.0f);
}

/* factor * x^exponent. */
INLINE vec scaled_power(vec factor, vec x, float exponent) {
    vec power = raised(x, (vec)exponent), y = factor * power;
    ivec is_out =
        ((fabs(power) < FLT_MIN) | (fabs(power) == INFINITY)) & (x != 0.0f) & (fabs(x) < INFINITY);
    if (RARELY(any_lane(is_out, LANES))) {
        vec root = raised(fabs(x), (vec)(exponent / 4));
        root = root < FLT_MAX ? root : FLT_MAX;
        y = is_out ? factor * with_sign_of(power, root) * root * root * root : y;
    }
    return y;
}
