/* OpenCL C's built-in functions for NVIDIA GPUs, where clang brings no library. A kernel that
 * calls one that is missing here fails to build, with its name in the message. */
#pragma once

#pragma OPENCL EXTENSION cl_khr_fp16 : enable

#define LZ_BUILTIN static inline __attribute__((overloadable, always_inline))

#define LZ_FOR_WIDTHS(X, ...)                                                                      \
    X(2, __VA_ARGS__) X(3, __VA_ARGS__) X(4, __VA_ARGS__) X(8, __VA_ARGS__) X(16, __VA_ARGS__)

#define LZ_FOR_INTEGERS(X) X(char) X(uchar) X(short) X(ushort) X(int) X(uint) X(long) X(ulong)

/* The vector forms of a scalar function, lane by lane. */
#define LZ_LANEWISE(n, Result, expression)                                                         \
    {                                                                                              \
        Result##n result;                                                                          \
        _Pragma("unroll") for (int i = 0; i < n; i++) result[i] = expression;                      \
        return result;                                                                             \
    }
#define LZ_LIFT1(n, Result, name, T)                                                               \
    LZ_BUILTIN Result##n name(T##n a) LZ_LANEWISE(n, Result, name(a[i]))
#define LZ_LIFT2(n, T, name)                                                                       \
    LZ_BUILTIN T##n name(T##n a, T##n b) LZ_LANEWISE(n, T, name(a[i], b[i]))                       \
        LZ_BUILTIN T##n name(T##n a, T b) LZ_LANEWISE(n, T, name(a[i], b))
#define LZ_LIFT3(n, T, name)                                                                       \
    LZ_BUILTIN T##n name(T##n a, T##n b, T##n c) LZ_LANEWISE(n, T, name(a[i], b[i], c[i]))

#include "work_items.h"

#include "integer.h"

#include "math.h"

#include "conversions.h"

#include "sub_groups.h"
