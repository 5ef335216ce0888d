/* Integer arithmetic in 64-bit lanes, for results that float32 cannot hold exactly. Values stay
 * within SATURATED, which is so far past any stored integer that a result saturates just once.
 * The planner decides where this is needed. */
#pragma once

#include "tensor.h"

typedef VECTOR(long) lvec;
#define to_lvec(x) VECTOR(convert_long)(x)

#define SATURATED (3L << 61)

/* A 64-bit number among a kernel's parameters. */
typedef struct {
    idx high, low;
} Int64;

INLINE long long_of(Int64 halves) {
    return (ulong)halves.high << 32 | (uint)halves.low;
}

INLINE lvec clip_exact(lvec x, lvec low, lvec high) {
    return x < low ? low : x > high ? high : x;
}

INLINE lvec exact_sum(lvec a, lvec b) {
    return clip_exact(a + b, -SATURATED, SATURATED);
}

INLINE lvec exact_product(lvec a, lvec b) {
    /* The rough product tells whether the true one is safe to work out. */
    vec rough = to_vec(a) * to_vec(b);
    lvec fits = to_lvec(fabs(rough) < 0x1.cp62f);
    lvec limit = (a ^ b) < 0 ? (lvec)-SATURATED : (lvec)SATURATED;
    return fits ? clip_exact((a & fits) * b, -SATURATED, SATURATED) : limit;
}

/* a / b, rounded half to even. As with floats that are then stored, a / 0 saturates, and 0 / 0 is
 * 0. */
INLINE lvec rounded_quotient(lvec a, lvec b) {
    lvec above = a < 0 ? -a : a, below = b < 0 ? -b : b == 0 ? (lvec)1 : b;
    lvec q = above / below, rest = above - q * below;
    q = 2 * rest + (q & 1) > below ? q + 1 : q;
    q = ((b == 0) & (a != 0)) ? (lvec)SATURATED : q;
    return (a ^ b) < 0 ? -q : q;
}

/* x / 2^bits, rounded half to even. */
INLINE lvec rounded_shift(lvec x, int bits) {
    return (x + ((1L << (bits - 1)) - 1) + (x >> bits & 1)) >> bits;
}

/* Rounds half to even, and takes NaN to 0. */
INLINE lvec round_to_exact(vec x) {
    x = x == x ? rint(x) : 0.0f;
    return to_lvec(x < -0x1p61f ? -0x1p61f : x > 0x1p61f ? 0x1p61f : x);
}

INLINE lvec decode_exact(int type, uvec bits) {
    return to_lvec(decode_integers(type, bits));
}

/* Floats on their way to `type`. An inexact one is made odd, so that it is no tie for bfloat16. */
INLINE vec to_floats_for(int type, lvec values) {
    vec rough = to_vec(values);
    lvec excess = values < 0 ? values - to_lvec(rough) : to_lvec(rough) - values;
    ivec odd = (as_ivec(rough) + to_ivec(excess > 0)) | (to_ivec(excess != 0) & 1);
    return type == BF16 ? as_vec(odd) : rough;
}

/* Saturates an integer type, and rounds to another. */
INLINE uvec encode_exact(int type, lvec values) {
    if (!is_integer(type))
        return encode(type, to_floats_for(type, values));
    long low = type == S8 ? -128 : type == U8 ? 0 : INT_MIN;
    long high = type == S8 ? 127 : type == U8 ? 255 : INT_MAX;
    return encode_integers(type, to_ivec(clip_exact(values, low, high)));
}

INLINE void store_exact(Tensor t, idx offset, int lanes, lvec values) {
    store_bits(t, offset, lanes, encode_exact(type_of(t.traits), values));
}
