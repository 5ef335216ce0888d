/* The 8-bit floats, and the 4-bit integers that weights can have. A part of types.h. */
#pragma once

enum SmallType { E4M3 = S32 + 1, E5M2, S4, U4 };

INLINE bool is_float8(int type) {
    return type == E4M3 || type == E5M2;
}

INLINE bool is_nibble(int type) {
    return type >= S4;
}

#define FRACTION_BITS(type) ((type) == E4M3 ? 3 : 2)
#define EXPONENT_BIAS(type) ((type) == E4M3 ? 7 : 15)
#define SMALLEST_FLOAT8(type) ((type) == E4M3 ? 0x1p-9f : 0x1p-16f)
#define FLOAT8_NAN 0x7fu
#define E5M2_INFINITY 0x7cu
#define LARGEST_E4M3 0x7eu

INLINE vec decode_float8(int type, uvec bits) {
    uint fraction = FRACTION_BITS(type), rebias = (127 - EXPONENT_BIAS(type)) << 23;
    uvec code = bits >> 24 & 0x7f, normal = (code << (23 - fraction)) + rebias;
    uvec subnormal = as_uvec(to_vec(as_ivec(code)) * SMALLEST_FLOAT8(type));
    uvec magnitude = code < 1u << fraction ? subnormal : normal;
    if (type == E4M3)
        magnitude = code == FLOAT8_NAN ? 0x7fc00000 : magnitude;
    else
        magnitude = code >= E5M2_INFINITY ? normal | 0x7f800000 : magnitude;
    return as_vec(magnitude | (bits & 0x80000000));
}

/* Rounds half to even. e4m3 has no infinity, and saturates. */
INLINE uvec encode_float8(int type, vec values) {
    uint fraction = FRACTION_BITS(type), dropped = 23 - fraction;
    uvec bits = as_uvec(values) & 0x7fffffff;
    uvec normal = (bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
    normal -= (127 - EXPONENT_BIAS(type)) << fraction;
    /* The sum has the wanted step as its last place. */
    uvec subnormal = as_uvec(as_vec(bits) + SMALLEST_FLOAT8(type) * 0x1p23f) & 0xff;
    uvec largest = type == E4M3 ? LARGEST_E4M3 : E5M2_INFINITY;
    uvec code = normal < largest ? normal : largest;
    code = bits < (uint)(128 - EXPONENT_BIAS(type)) << 23 ? subnormal : code;
    return (values == values ? code : FLOAT8_NAN) << 24 | (as_uvec(values) & 0x80000000);
}
