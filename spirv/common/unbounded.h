/* Floats with an exponent of their own, which neither overflow nor underflow. */
#pragma once

#include "base.h"

/* mantissa * 2^exponent, with the mantissa's size from 1 up to 2. Zeros, infinities and NaN stand
 * as they are, with NO_EXPONENT. */
typedef struct {
    vec mantissa;
    ivec exponent;
} Unbounded;

#define NO_EXPONENT (-(1 << 28))

INLINE Unbounded unbounded(vec x, ivec exponent) {
    ivec is_tiny = fabs(x) < FLT_MIN;
    uvec bits = as_uvec(is_tiny ? x * 0x1p24f : x);
    ivec own = as_ivec(bits >> 23 & 255) - 127;
    ivec is_regular = (own > -127) & (own < 128);
    return (Unbounded){is_regular ? as_vec((bits & 0x807fffff) | 0x3f800000) : x,
                       is_regular ? exponent + own - (is_tiny & 24) : NO_EXPONENT};
}

/* a / 2^exponent as a float. */
INLINE vec relative_to(Unbounded a, ivec exponent) {
    ivec shift = clamp(a.exponent - exponent, -252, 254), first = shift >> 1;
    return a.mantissa * as_vec((first + 127) << 23) * as_vec((shift - first + 127) << 23);
}

INLINE vec bounded(Unbounded a) {
    return relative_to(a, 0);
}

INLINE Unbounded plus(Unbounded a, Unbounded b) {
    ivec exponent = max(a.exponent, b.exponent);
    return unbounded(relative_to(a, exponent) + relative_to(b, exponent), exponent);
}

INLINE Unbounded times(Unbounded a, Unbounded b) {
    return unbounded(a.mantissa * b.mantissa, a.exponent + b.exponent);
}

INLINE Unbounded over(Unbounded a, Unbounded b) {
    return unbounded(a.mantissa / b.mantissa, a.exponent - b.exponent);
}

/* |a|^power. The whole part of its logarithm is split off before anything is rounded. */
INLINE Unbounded power_of_size(Unbounded a, float power) {
    if (power == 0.0f)
        return (Unbounded){1.0f, 0};
    ivec is_regular = a.exponent != NO_EXPONENT, halves = fabs(a.mantissa) > M_SQRT2_F;
    vec exponent = to_vec(is_regular ? a.exponent - halves : 0);
    vec fine = power * log2(fabs(a.mantissa) * (halves ? 0.5f : 1.0f));
    vec whole = rint(fmin(fmax(fma(exponent, (vec)power, fine), -0x1p20f), 0x1p20f));
    vec rest = fmin(fmax(fma(exponent, (vec)power, -whole) + fine, -1.0f), 1.0f);
    return unbounded(exp2(is_regular ? rest : fine), to_ivec(whole));
}
