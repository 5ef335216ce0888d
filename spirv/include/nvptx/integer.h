/* Integer functions. */
#pragma once

#define LZ_CLAMP(n, T)                                                                             \
    LZ_BUILTIN T##n clamp(T##n x, T##n low, T##n high) {                                           \
        return min(max(x, low), high);                                                             \
    }                                                                                              \
    LZ_BUILTIN T##n clamp(T##n x, T low, T high) {                                                 \
        return min(max(x, low), high);                                                             \
    }

#define LZ_ORDERING(T)                                                                             \
    LZ_BUILTIN T min(T a, T b) {                                                                   \
        return b < a ? b : a;                                                                      \
    }                                                                                              \
    LZ_BUILTIN T max(T a, T b) {                                                                   \
        return a < b ? b : a;                                                                      \
    }                                                                                              \
    LZ_BUILTIN T clamp(T x, T low, T high) {                                                       \
        return min(max(x, low), high);                                                             \
    }                                                                                              \
    LZ_FOR_WIDTHS(LZ_LIFT2, T, min) LZ_FOR_WIDTHS(LZ_LIFT2, T, max) LZ_FOR_WIDTHS(LZ_CLAMP, T)
LZ_FOR_INTEGERS(LZ_ORDERING)
LZ_ORDERING(float)

#define LZ_ABS(T)                                                                                  \
    LZ_BUILTIN u##T abs(T x) {                                                                     \
        return x < 0 ? -(u##T)x : x;                                                               \
    }                                                                                              \
    LZ_FOR_WIDTHS(LZ_LIFT1, u##T, abs, T)
LZ_ABS(char)
LZ_ABS(short)
LZ_ABS(int)
LZ_ABS(long)

LZ_BUILTIN int mul_hi(int a, int b) {
    return (long)a * b >> 32;
}
LZ_BUILTIN uint mul_hi(uint a, uint b) {
    return (ulong)a * b >> 32;
}
LZ_BUILTIN long mul_hi(long a, long b) {
    return (__int128)a * b >> 64;
}
LZ_BUILTIN ulong mul_hi(ulong a, ulong b) {
    return (unsigned __int128)a * b >> 64;
}

#define LZ_BIT_COUNTS(T, Unsigned)                                                                 \
    LZ_BUILTIN T popcount(T x) {                                                                   \
        return __builtin_popcountg((Unsigned)x);                                                   \
    }                                                                                              \
    LZ_BUILTIN T clz(T x) {                                                                        \
        return __builtin_clzg((Unsigned)x, (int)(8 * sizeof(T)));                                  \
    }
LZ_BIT_COUNTS(int, uint)
LZ_BIT_COUNTS(uint, uint)
LZ_BIT_COUNTS(long, ulong)
LZ_BIT_COUNTS(ulong, ulong)
