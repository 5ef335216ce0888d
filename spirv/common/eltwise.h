/* oneDNN's element-wise functions, with PyTorch's answers for NaN and infinities. */
#pragma once

#include "base.h"

/* In the order of dnnl_lz/post_ops.py. */
enum {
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

INLINE vec logistic(vec x) {
    return 1.0f / (1.0f + exp(-x));
}

/* log(1 + e^x), without overflow. */
INLINE vec softplus(vec x) {
    return (x > 0.0f ? x : 0.0f) + log1p(exp(-fabs(x)));
}

INLINE vec eltwise(int possible, int algorithm, vec x, float alpha, float beta) {
#define IS(wanted) picks(possible, algorithm, wanted)
    vec line = fma(x, (vec)alpha, (vec)beta);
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
        return alpha * pow(x, (vec)beta);
    if (IS(ELU))
        return x > 0.0f ? x : alpha * expm1(x);
    if (IS(TANH))
        return tanh(x);
    if (IS(LOGISTIC))
        return logistic(x);
    if (IS(SWISH))
        return x * logistic(alpha * x);
    if (IS(SOFT_RELU))
        return softplus(alpha * x) / alpha;
    if (IS(MISH))
        return x * tanh(softplus(x));
    /* (1 + tanh u) / 2 is logistic(2u), which does not cancel for negative x. */
    if (IS(GELU_TANH))
        return x * logistic(M_2_SQRTPI_F * M_SQRT2_F * x * fma(0.044715f * x, x, (vec)1.0f));
    if (IS(GELU_ERF))
        return 0.5f * x * (1.0f + erf(x * M_SQRT1_2_F));
    return x;
#undef IS
}
