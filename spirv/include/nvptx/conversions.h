/* convert_<type>, with the default rounding and no saturation; vector and half loads and stores. */
#pragma once

#define LZ_CONVERT(n, To, From)                                                                    \
    LZ_BUILTIN To##n convert_##To##n(From##n x) {                                                  \
        return __builtin_convertvector(x, To##n);                                                  \
    }
#define LZ_CONVERT_FROM(To, From)                                                                  \
    LZ_BUILTIN To convert_##To(From x) {                                                           \
        return (To)x;                                                                              \
    }                                                                                              \
    LZ_FOR_WIDTHS(LZ_CONVERT, To, From)
#define LZ_CONVERT_TO(To)                                                                          \
    LZ_CONVERT_FROM(To, char)                                                                      \
    LZ_CONVERT_FROM(To, uchar)                                                                     \
    LZ_CONVERT_FROM(To, short)                                                                     \
    LZ_CONVERT_FROM(To, ushort)                                                                    \
    LZ_CONVERT_FROM(To, int)                                                                       \
    LZ_CONVERT_FROM(To, uint)                                                                      \
    LZ_CONVERT_FROM(To, long)                                                                      \
    LZ_CONVERT_FROM(To, ulong)                                                                     \
    LZ_CONVERT_FROM(To, float)
LZ_FOR_INTEGERS(LZ_CONVERT_TO)
LZ_CONVERT_TO(float)

#define LZ_LOAD_STORE(n, load, store, T, Stored)                                                   \
    LZ_BUILTIN T##n load##n(size_t offset, const Stored *p) LZ_LANEWISE(n, T, p[offset * n + i])   \
        LZ_BUILTIN void store##n(T##n value, size_t offset, Stored *p) {                           \
        _Pragma("unroll") for (int i = 0; i < n; i++) p[offset * n + i] = value[i];                \
    }
#define LZ_VECTOR_ACCESS(T) LZ_FOR_WIDTHS(LZ_LOAD_STORE, vload, vstore, T, T)
LZ_FOR_INTEGERS(LZ_VECTOR_ACCESS)
LZ_VECTOR_ACCESS(float)

LZ_BUILTIN float vload_half(size_t offset, const half *p) {
    return p[offset];
}
LZ_BUILTIN void vstore_half(float value, size_t offset, half *p) {
    p[offset] = value;
}
LZ_FOR_WIDTHS(LZ_LOAD_STORE, vload_half, vstore_half, float, half)
