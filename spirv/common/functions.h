/* Transcendental functions that are cheap enough to keep up with memory. They are good to a few
 * ulp, and results below the smallest normal number may be 0. The polynomials are minimax fits. */
#pragma once

#include "base.h"

#define HORNER(x, sum, next) fma(sum, x, (vec)(next))

/* An argument that `is_tame` lies within ±126, or is NaN. */
INLINE vec exp2_of(vec x, bool is_tame) {
#if defined(CPU_SCHEDULE)
    /* The runtime's own is a call, which spills every vector register. */
    if (!is_tame) {
        x = x < -127.0f ? -127.0f : x;
        x = x > 128.0f ? 128.0f : x;
    }
    const float rounder = 0x1.8p23f + 127; /* leaves the biased exponent in the lowest bits */
    vec biased = x + rounder;
    vec f = x - (biased - rounder);
    vec high = HORNER(f, (vec)1.32647423e-3f, 9.67151798e-3f);
    vec low = HORNER(f, (vec)5.55073376e-2f, 2.40222420e-1f);
    vec p = fma(fma(high, f * f, low), f * f, HORNER(f, (vec)6.93146978e-1f, 1.0f));
    return p * as_vec(as_uvec(biased) << 23);
#elif defined(__NVPTX__)
    return native_exp2(x);
#else
    return exp2(x);
#endif
}

INLINE vec quick_exp2(vec x) {
    return exp2_of(x, false);
}

INLINE vec quick_exp(vec x) {
    return quick_exp2(x * M_LOG2E_F);
}

INLINE vec quick_recip(vec x) {
#ifdef __NVPTX__
    return native_recip(x);
#else
    return 1.0f / x;
#endif
}

INLINE vec quick_expm1(vec x) {
    vec p = HORNER(x, HORNER(x, (vec)1.99931886e-4f, 1.39974541e-3f), 8.33307190e-3f);
    p = HORNER(x, HORNER(x, HORNER(x, p, 4.16653156e-2f), 1.66666680e-1f), 5.00000042e-1f);
    return fabs(x) < 0.5f ? fma(p * x, x, x) : quick_exp(x) - 1.0f;
}

INLINE vec with_sign_of(vec sign, vec magnitude) {
    return as_vec(as_uvec(magnitude) | (as_uvec(sign) & 0x80000000));
}

INLINE vec quick_tanh(vec x) {
    vec z = x * x;
    vec p = HORNER(z, HORNER(z, (vec)-5.90581661e-3f, 2.08053440e-2f), -5.37866728e-2f);
    p = HORNER(z, HORNER(z, p, 1.33319581e-1f), -3.33332993e-1f);
    vec share = quick_recip(1.0f + quick_exp2(fabs(x) * (2 * M_LOG2E_F)));
    return fabs(x) < 0.6f ? fma(p * z, x, x) : with_sign_of(x, fma(share, (vec)-2.0f, (vec)1.0f));
}

INLINE vec logistic(vec x, bool is_tame) {
    return quick_recip(1.0f + exp2_of(x * -M_LOG2E_F, is_tame));
}

/* logistic(x) and its derivative, neither of which cancels in the tails. */
typedef struct {
    vec value, slope;
} Logistic;

INLINE Logistic logistic_with_slope(vec x, bool is_tame) {
    vec e = exp2_of(fabs(x) * -M_LOG2E_F, is_tame);
    vec upper = quick_recip(1.0f + e), lower = e * upper;
    return (Logistic){x < 0.0f ? lower : upper, lower * upper};
}

/* What log(1 + e^x) has above max(x, 0). With e = e^-|x|, that is 2 atanh(e / (2 + e)). */
INLINE vec softplus_excess(vec x) {
    vec e = quick_exp2(fabs(x) * -M_LOG2E_F);
    vec s = e * quick_recip(2.0f + e), z = s * s;
    vec p = HORNER(z, HORNER(z, (vec)2.80246772e-1f, 2.79991004e-1f), 4.00217012e-1f);
    return s * HORNER(z, HORNER(z, p, 6.66664130e-1f), 2.0f);
}

/* The standard normal distribution function. The fit is of log2 of its tail, up to 7. */
INLINE vec normal_cdf(vec x, bool is_tame) {
    vec a = fabs(x);
    vec p = HORNER(a, HORNER(a, (vec)-1.89432505e-8f, 6.27698626e-7f), -8.76050763e-6f);
    p = HORNER(a, HORNER(a, HORNER(a, p, 6.52904346e-5f), -2.47009099e-4f), -5.67117459e-5f);
    p = HORNER(a, HORNER(a, HORNER(a, p, 7.00462796e-3f), -5.24737500e-2f), -4.59212035e-1f);
    p = HORNER(a, HORNER(a, p, -1.15110505f), -1.0f);
    vec tail = exp2_of(p, is_tame);
    return x < 0.0f ? tail : 1.0f - tail;
}

INLINE vec raised(vec x, vec exponent) {
#if defined(CPU_SCHEDULE) || defined(__NVPTX__)
    return pow(x, exponent);
#else
    /* Intel's pow of a vector is a loop over private memory. */
    vec y;
    EACH_LANE(lane)
        y[lane] = pow(x[lane], exponent[lane]);
    return y;
#endif
}
