/* Element types. In registers an element's bits stand at the top of a 32-bit lane. */
#pragma once

#include "base.h"
#if __CUDA_ARCH__ >= 800
#include "arch/sm80/bf16.h"
#endif

enum Type { F32, F16, BF16, S8, U8, S32 };

/* Only the kernels that take these pay for their code. */
#ifdef SMALL_TYPES
#include "small_types.h"
#endif

INLINE int size_of(int type) {
    return type == F32 || type == S32 ? 4 : type == F16 || type == BF16 ? 2 : 1;
}

INLINE bool is_integer(int type) {
#ifdef SMALL_TYPES
    if (is_float8(type))
        return false;
#endif
    return type >= S8;
}

INLINE ivec decode_integers(int type, uvec bits) {
    return type == S8 ? as_ivec(bits) >> 24 : as_ivec(type == U8 ? bits >> 24 : bits);
}

INLINE vec decode(int type, uvec bits) {
#ifdef SMALL_TYPES
    if (is_float8(type))
        return decode_float8(type, bits);
#endif
    if (type == F16) {
        VECTOR(ushort) halves = VECTOR(convert_ushort)(bits >> 16);
        return VECTOR(vload_half)(0, (const private half *)&halves);
    }
    return is_integer(type) ? to_vec(decode_integers(type, bits)) : as_vec(bits);
}

INLINE uvec encode_integers(int type, ivec values) {
    return as_uvec(type == S32 ? values : values << 24);
}

/* Rounds half to even, saturates, and takes NaN to 0. */
INLINE ivec round_to_integers(int type, vec values) {
    float low = type == S8 ? -128.0f : type == U8 ? 0.0f : -0x1p31f;
    float high = type == S8 ? 127.0f : type == U8 ? 255.0f : 0x1.fffffep30f;
    vec clamped = values < low ? low : values > high ? high : values;
#ifdef CPU_SCHEDULE
    /* An addition rounds as well, where the runtime's conversion takes three steps. */
    if (type != S32)
        return as_ivec((values == values ? clamped : 0.0f) + 0x1.8p23f) - as_int(0x1.8p23f);
#endif
    ivec rounded = to_ivec(rint(values == values ? clamped : 0.0f));
    return type == S32 ? (values > high ? INT_MAX : rounded) : rounded;
}

INLINE uvec round_to_bf16(vec values) {
#if __CUDA_ARCH__ >= 800
    uvec bits;
    EACH_LANE(lane)
        bits[lane] = pack_bf16(0.0f, values[lane]);
    return bits;
#else
    uvec bits = as_uvec(values);
    return values == values ? bits + 0x7fff + (bits >> 16 & 1) : 0x7fc00000;
#endif
}

/* The bits below the element's own are left undefined. */
INLINE uvec encode(int type, vec values) {
#ifdef SMALL_TYPES
    if (is_float8(type))
        return encode_float8(type, values);
#endif
    if (type == F16) {
        VECTOR(ushort) halves;
        VECTOR(vstore_half)(values, 0, (private half *)&halves);
        return VECTOR(convert_uint)(halves) << 16;
    }
    if (type == BF16)
        return round_to_bf16(values);
    return type == F32 ? as_uvec(values) : encode_integers(type, round_to_integers(type, values));
}

INLINE uint read_element(int size, const global uchar *address) {
    if (size == 4)
        return *(const global uint *)address;
    return size == 2 ? (uint) * (const global ushort *)address << 16 : (uint)*address << 24;
}

INLINE void write_element(int size, global uchar *address, uint bits) {
    if (size == 4)
        *(global uint *)address = bits;
    else if (size == 2)
        *(global ushort *)address = bits >> 16;
    else
        *address = bits >> 24;
}
