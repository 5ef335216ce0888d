/* Sines and remainders, which lose no accuracy however large their argument is. */
#pragma once

#include "elements.h"
#include "functions.h"

#define MANTISSA_BITS 23
#define LEADING_BIT (1u << MANTISSA_BITS)
/* Up to here three floats hold enough of pi. */
#define MODERATE_ANGLE 0x1p17f

/* An angle as so many quarter turns, of which the lowest two bits count, and a rest. */
typedef struct {
    ivec quarters;
    vec rest;
} Angle;

/* Word n of the binary digits of 2 / pi, of which word 0 is the part before the point. */
INLINE uvec digits_of_2_over_pi(uvec n) {
    uvec early = n == 1 ? (uvec)0xa2f9836e : n == 2 ? (uvec)0x4e441529 : (uvec)0xfc2757d1;
    uvec late = n == 4 ? (uvec)0xf534ddc0 : n == 5 ? (uvec)0xdb629599 : (uvec)0x3c439041;
    return n == 0 ? (uvec)0 : n < 4 ? early : n < 7 ? late : (uvec)0xfe5163ab;
}

/* The 32 digits from the one at `place` on. */
INLINE uvec digits_from(uvec place) {
    uvec word = place >> 5, skipped = place & 31;
    return digits_of_2_over_pi(word) << skipped |
           digits_of_2_over_pi(word + 1) >> 1 >> (31 - skipped);
}

/* Multiplies the mantissa by those 96 digits of 2 / pi that give neither whole turns nor next to
 * nothing. The product has two bits before its point. */
INLINE Angle reduce_large_angle(vec size) {
    uvec place = (as_uvec(size) >> MANTISSA_BITS) - 120;
    ulvec mantissa = to_ulvec((as_uvec(size) & (LEADING_BIT - 1)) | LEADING_BIT);
    ulvec product = (mantissa * to_ulvec(digits_from(place)) << 32) +
                    mantissa * to_ulvec(digits_from(place + 32)) +
                    (mantissa * to_ulvec(digits_from(place + 64)) >> 32);
    vec rest = to_vec(as_lvec(product << 2)) * (M_PI_2_F * 0x1p-64f);
    return (Angle){to_ivec((product + (1UL << 61)) >> 62), size < INFINITY ? rest : NAN};
}

INLINE Angle reduce_angle(vec size, int lanes) {
    ivec is_large = size > MODERATE_ANGLE;
    vec quarters = rint(size <= MODERATE_ANGLE ? size * M_2_PI_F : 0.0f);
    vec rest = fma(quarters, (vec)-0x1.921fb6p0f, size);
    rest = fma(quarters, (vec)0x1.ee59dap-50f, fma(quarters, (vec)0x1.777a5cp-25f, rest));
    Angle angle = {to_ivec(quarters), rest};
    if (RARELY(any_lane(is_large, lanes))) {
        Angle large = reduce_large_angle(size);
        angle.quarters = is_large ? large.quarters : angle.quarters;
        angle.rest = is_large ? large.rest : angle.rest;
    }
    return angle;
}

/* Within an eighth of a turn, Taylor's series are as good as f32. */
INLINE vec sine_or_cosine(vec x, bool is_cosine, int lanes) {
    Angle angle = reduce_angle(fabs(x), lanes);
    vec r = angle.rest, z = r * r;
    vec odd = HORNER(z, HORNER(z, (vec)(1.0f / 362880), -1.0f / 5040), 1.0f / 120);
    vec even = HORNER(z, HORNER(z, (vec)(-1.0f / 3628800), 1.0f / 40320), -1.0f / 720);
    odd = fma(HORNER(z, odd, -1.0f / 6) * z, r, r);
    even = HORNER(z, HORNER(z, HORNER(z, even, 1.0f / 24), -0.5f), 1.0f);
    uvec quarters = as_uvec(angle.quarters) + (uint)is_cosine;
    uvec sign = (quarters << 30 ^ (is_cosine ? (uvec)0 : as_uvec(x))) & 0x80000000;
    return as_vec(as_uvec((quarters & 1) != 0 ? even : odd) ^ sign);
}

/* The exponent of a float that is not negative. A subnormal one has that of the least normal. */
INLINE uvec exponent_of(vec size) {
    return max(as_uvec(size) >> MANTISSA_BITS, (uvec)1);
}

INLINE uvec mantissa_of(vec size) {
    return as_uvec(size) - ((exponent_of(size) - 1) << MANTISSA_BITS);
}

/* C's fmod, which is exact: a long division of the mantissas, by as many bits as a lane spares. */
INLINE vec exact_remainder(vec a, vec b, int lanes) {
    ivec is_defined = (fabs(a) < INFINITY) & (fabs(b) > 0.0f);
    ivec divides = is_defined & (fabs(a) >= fabs(b));
    vec above = divides ? fabs(a) : 1.0f, below = divides ? fabs(b) : 1.0f;
    uvec rest = mantissa_of(above), left = exponent_of(above) - exponent_of(below);
    do {
        uvec bits = min(left, (uvec)(31 - MANTISSA_BITS));
        rest = (rest << bits) % mantissa_of(below);
        left -= bits;
    } while (any_lane(left != 0, lanes));
    vec size = to_vec(rest) * (1.0f / LEADING_BIT) * as_vec(exponent_of(below) << MANTISSA_BITS);
    return divides ? with_sign_of(a, size) : is_defined ? a : NAN;
}
