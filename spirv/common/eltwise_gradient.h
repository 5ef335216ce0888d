/* The gradients of eltwise.h's functions. Where a function is flat they are 0, whatever g is. */
#pragma once

#include "eltwise.h"

/* g * f'(x), for f's input x. */
INLINE vec gradient_at_src(int algorithm, vec x, vec g, float alpha, float beta) {
    vec line = fma(x, (vec)alpha, (vec)beta);
    if (algorithm == RELU)
        return alpha == 0.0f ? (x <= 0.0f ? 0.0f : g) : x > 0.0f ? g : g * alpha;
    if (algorithm == LINEAR)
        return g * alpha;
    if (algorithm == CLIP)
        return ((x > alpha) & (x <= beta)) ? g : 0.0f;
    if (algorithm == CLIP_V2)
        return ((x > alpha) & (x < beta)) ? g : 0.0f;
    if (algorithm == ABS)
        return g * (x > 0.0f ? 1.0f : x < 0.0f ? (vec)-1.0f : 0.0f);
    if (algorithm == SQUARE)
        return g * (2.0f * x);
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
        return beta == 0.0f ? (vec)0.0f : g * (alpha * beta * pow(x, (vec)(beta - 1.0f)));
    if (algorithm == ELU)
        return x > 0.0f ? g : g * (alpha * quick_exp(x));
    if (algorithm == TANH)
        return g * (4.0f * logistic_with_slope(2.0f * x).slope);
    if (algorithm == LOGISTIC)
        return g * logistic_with_slope(x).slope;
    if (algorithm == SWISH) {
        Logistic gate = logistic_with_slope(alpha * x);
        return g * fma(alpha * x, gate.slope, gate.value);
    }
    if (algorithm == SOFT_RELU)
        return g * logistic(alpha * x);
    if (algorithm == MISH) {
        MishGate gate = mish_gate(x);
        return g * fma(x, gate.slope, gate.value);
    }
    if (algorithm == GELU_TANH) {
        Logistic gate = logistic_with_slope(gelu_argument(x));
        vec inner = fma(x * x, (vec)(3 * GELU_CUBIC), (vec)GELU_SCALE);
        return g * fma(x * gate.slope, inner, gate.value);
    }
    vec density = quick_exp2(x * x * (-0.5f * M_LOG2E_F)) * (0.5f * M_2_SQRTPI_F * M_SQRT1_2_F);
    return g * fma(x, density, normal_cdf(x));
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
    return gradient_at_src(algorithm == RELU ? RELU : CLIP_V2, y, g, alpha, beta);
}
