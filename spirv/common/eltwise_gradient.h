/* The gradients of eltwise.h's functions. Where a function is flat they are 0, whatever g is. */
#pragma once

#include "eltwise.h"

INLINE vec gelu_argument_slope(vec x) {
    return fma(x * x, (vec)(3 * GELU_CUBIC), (vec)GELU_SCALE);
}

/* Factors whose product is out of range take half of the power each. */
INLINE vec power_gradient(vec x, vec g, float alpha, float beta) {
    float exponent = beta - 1.0f;
    vec factor = g * (alpha * beta), y = scaled_power(factor, x, exponent);
    ivec is_out = ((fabs(factor) < FLT_MIN) & (g != 0.0f)) | ~(fabs(factor) < INFINITY);
    if (RARELY(any_lane(is_out, LANES))) {
        vec power = raised(x, (vec)exponent);
        vec halves = scaled_power(g, fabs(x), exponent / 2) * beta *
                     scaled_power(alpha, fabs(x), exponent / 2);
        y = is_out ? halves * (power == power ? with_sign_of(power, 1.0f) : power) : y;
    }
    return y;
}

INLINE vec usual_gradient(int algorithm, vec x, vec g, float alpha, float beta, bool is_tame) {
    vec line = line_at(x, alpha, beta);
    if (algorithm == RELU)
        return alpha == 0.0f ? (x <= 0.0f ? 0.0f : g) : x > 0.0f ? g : g * alpha;
    if (algorithm == LINEAR)
        return alpha == 0.0f ? (vec)0.0f : g * alpha;
    if (algorithm == CLIP)
        return ((x > alpha) & (x <= beta)) ? g : 0.0f;
    if (algorithm == CLIP_V2)
        return ((x > alpha) & (x < beta)) ? g : 0.0f;
    if (algorithm == ABS)
        return g * (x > 0.0f ? 1.0f : x < 0.0f ? (vec)-1.0f : 0.0f);
    if (algorithm == SQUARE)
        return g * x * 2.0f;
    if (algorithm == SQRT)
        return g * (0.5f * rsqrt(x));
    if (algorithm == HARDSIGMOID)
        return ((line > 0.0f) & (line < 1.0f)) ? g * alpha : 0.0f;
    if (algorithm == HARDSWISH)
        return line <= 0.0f ? 0.0f : line >= 1.0f ? g : g * fma(x, (vec)alpha, line);
    if (algorithm == EXP)
        return g * exp(x);
    if (algorithm == LOG)
        return g / x;
    if (algorithm == POW)
        return alpha == 0.0f || beta == 0.0f ? (vec)0.0f : power_gradient(x, g, alpha, beta);
    if (algorithm == ELU)
        return x > 0.0f ? g : g * (alpha * quick_exp(x));
    if (algorithm == TANH)
        return g * (4.0f * logistic_with_slope(2.0f * x, is_tame).slope);
    if (algorithm == LOGISTIC)
        return g * logistic_with_slope(x, is_tame).slope;
    if (algorithm == SWISH) {
        Logistic gate = logistic_with_slope(alpha * x, is_tame);
        return g * fma(x * gate.slope, (vec)alpha, gate.value);
    }
    if (algorithm == SOFT_RELU)
        return g * logistic(alpha * x, is_tame);
    if (algorithm == MISH) {
        MishGate gate = mish_gate(x);
        return g * fma(x, gate.slope, gate.value);
    }
    if (algorithm == GELU_TANH) {
        Logistic gate = logistic_with_slope(gelu_argument(x), is_tame);
        /* The argument's slope is split, since its square term overflows where the gate is flat. */
        vec lever = x * gate.slope;
        return g * fma(lever * x, x * (3 * GELU_CUBIC), fma(lever, (vec)GELU_SCALE, gate.value));
    }
    vec density = exp2_of(x * x * (-0.5f * M_LOG2E_F), is_tame) * NORMAL_PEAK;
    return g * fma(x, density, normal_cdf(x, is_tame));
}

INLINE Tail slope_tail(int algorithm, vec x, float alpha) {
    if (algorithm == EXP)
        return (Tail){fabs(x) > -TAIL_START, 1.0f, x, fabs(x) > -TAIL_START};
    if (algorithm == GELU_ERF)
        return normal_tail(x, x * NORMAL_PEAK);
    Tail tail = tail_of(1 << algorithm, algorithm, x, alpha);
    if (algorithm == ELU || algorithm == TANH || algorithm == LOGISTIC)
        tail.exponent = algorithm == ELU ? x : fabs(x) * (algorithm == TANH ? -2.0f : -1.0f);
    if (algorithm == SWISH || algorithm == MISH)
        tail.weight = 1.0f + tail.exponent;
    else if (algorithm == GELU_TANH)
        tail.weight = fma(x, gelu_argument_slope(x), (vec)1.0f);
    else
        tail.weight = algorithm == ELU ? alpha : algorithm == TANH ? 4.0f : 1.0f;
    return exponential_tail(tail.exponent, tail.weight);
}

INLINE vec careful_gradient(int algorithm, vec x, vec g, float alpha, float beta) {
    Tail tail = slope_tail(algorithm, x, alpha);
    if (algorithm == GELU_ERF)
        tail.weight *= fma(-mills_product(x), quick_recip(x * x), (vec)1.0f);
    return with_tail(tail, x, g, usual_gradient(algorithm, x, g, alpha, beta, false));
}

/* g * f'(x), for f's input x. */
INLINE vec gradient_at_src(int algorithm, vec x, vec g, float alpha, float beta) {
    if (!has_tail(slope_tail(algorithm, x, alpha)))
        return usual_gradient(algorithm, x, g, alpha, beta, true);
    DETOUR(x, g, careful_gradient(algorithm, x, g, alpha, beta));
    return x;
}

/* The same from f's output y, for the functions that allow it. */
INLINE vec gradient_at_dst(int algorithm, vec y, vec g, float alpha, float beta) {
    if (algorithm == SQRT)
        return g / (2.0f * y);
    if (algorithm == EXP)
        return g * y;
    if (algorithm == ELU)
        return y > 0.0f ? g : g * (y + alpha);
    if (algorithm == TANH)
        return g * fma(-y, y, (vec)1.0f);
    if (algorithm == LOGISTIC)
        return g * (y * (1.0f - y));
    return usual_gradient(algorithm == RELU ? RELU : CLIP_V2, y, g, alpha, beta, false);
}
