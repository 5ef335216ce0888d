/* oneDNN's element-wise functions, with PyTorch's answers for NaN and infinities. */
#pragma once

#include "eltwise_tail.h"

enum Eltwise {
    RELU,
    LINEAR,
    CLIP,
    CLIP_V2,
    ABS,
    SQUARE,
    SQRT,
    ROUND,
    HARDSIGMOID,
    HARDSWISH,
    EXP,
    LOG,
    POW,
    ELU,
    TANH,
    LOGISTIC,
    SWISH,
    SOFT_RELU,
    MISH,
    GELU_TANH,
    GELU_ERF,
};

/* Whether `algorithm` is `wanted`. Bit n of the constant `possible` says that algorithm n can
 * occur at all, which lets the compiler drop the others. */
INLINE bool picks(int possible, int algorithm, int wanted) {
    return (possible >> wanted & 1) && (possible == 1 << wanted || algorithm == wanted);
}

INLINE vec clip(vec x, float low, float high) {
    return x < low ? low : x > high ? high : x;
}

/* A slope of 0 does not read x. */
INLINE vec line_at(vec x, float alpha, float beta) {
    return alpha == 0.0f ? beta : fma(x, (vec)alpha, (vec)beta);
}

/* tanh(softplus(x)) is n / (n + 2), where n = e^x (e^x + 2). Past 20 it rounds to 1. */
typedef struct {
    vec value, slope;
} MishGate;

INLINE MishGate mish_gate(vec x) {
    vec e = quick_exp(x > 20.0f ? 20.0f : x);
    vec n = e * (e + 2.0f), share = quick_recip(n + 2.0f);
    return (MishGate){n * share, x > 20.0f ? 0.0f : 4.0f * (e * share) * ((e + 1.0f) * share)};
}

/* (1 + tanh u) / 2 is logistic(2u), which does not cancel for negative x. This is that 2u. */
#define GELU_SCALE (M_2_SQRTPI_F * M_SQRT2_F)
#define GELU_CUBIC (GELU_SCALE * 0.044715f)

INLINE vec gelu_argument(vec x) {
    return x * fma(x * x, (vec)GELU_CUBIC, (vec)GELU_SCALE);
}

#define IS(wanted) picks(possible, algorithm, wanted)

INLINE vec usual_eltwise(int possible, int algorithm, vec x, float alpha, float beta,
                         bool is_tame) {
    vec line = line_at(x, alpha, beta);
    if (IS(RELU))
        return x < 0.0f ? (alpha == 0.0f ? (vec)0.0f : x * alpha) : x;
    if (IS(LINEAR))
        return line;
    if (IS(CLIP) || IS(CLIP_V2))
        return clip(x, alpha, beta);
    if (IS(ABS))
        return fabs(x);
    if (IS(SQUARE))
        return x * x;
    if (IS(SQRT))
        return sqrt(x);
    if (IS(ROUND))
        return rint(x);
    if (IS(HARDSIGMOID))
        return clip(line, 0.0f, 1.0f);
    if (IS(HARDSWISH))
        return x * clip(line, 0.0f, 1.0f);
    if (IS(EXP))
        return exp(x);
    if (IS(LOG))
        return log(x);
    if (IS(POW))
        return alpha == 0.0f ? (vec)0.0f : scaled_power(alpha, x, beta);
    if (IS(ELU))
        return x > 0.0f ? x : alpha * quick_expm1(x);
    if (IS(TANH))
        return quick_tanh(x);
    if (IS(LOGISTIC))
        return logistic(x, false);
    if (IS(SWISH))
        return x * logistic(alpha * x, is_tame);
    if (IS(SOFT_RELU))
        return fma(softplus_excess(alpha * x), (vec)(1.0f / alpha), alpha * x > 0.0f ? x : 0.0f);
    if (IS(MISH))
        return x * mish_gate(x).value;
    if (IS(GELU_TANH))
        return x * logistic(gelu_argument(x), is_tame);
    if (IS(GELU_ERF))
        return x * normal_cdf(x, is_tame);
    return x;
}

#define HAVE_TAILS (1 << SWISH | 1 << SOFT_RELU | 1 << MISH | 1 << GELU_TANH | 1 << GELU_ERF)

INLINE Tail tail_of(int possible, int algorithm, vec x, float alpha) {
    if (IS(GELU_ERF))
        return normal_tail(x, -NORMAL_PEAK);
    vec exponent = IS(SWISH) || IS(SOFT_RELU) ? alpha * x
                   : IS(GELU_TANH)            ? gelu_argument(x)
                   : IS(MISH)                 ? x
                                              : 0.0f;
    return exponential_tail(exponent, IS(SOFT_RELU) ? 1.0f / alpha : x);
}

INLINE vec careful_eltwise(int possible, int algorithm, vec x, float alpha, float beta) {
    vec y = usual_eltwise(possible, algorithm, x, alpha, beta, false);
    Tail tail = tail_of(possible, algorithm, x, alpha);
    return with_tail(tail, x, IS(GELU_ERF) ? mills_product(x) : 1.0f, y);
}

INLINE vec apply_eltwise(int possible, int algorithm, vec x, float alpha, float beta) {
    if (!(possible & HAVE_TAILS) || !has_tail(tail_of(possible, algorithm, x, alpha)))
        return usual_eltwise(possible, algorithm, x, alpha, beta, true);
    vec unused = 0.0f;
    DETOUR(x, unused, careful_eltwise(possible & HAVE_TAILS, algorithm, x, alpha, beta));
    return x;
}

#undef IS
