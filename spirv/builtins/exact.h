/* Functions of double and of short integers that take an instruction or two, and so no libclc. */
#pragma once

#define OF_DOUBLES(n, ...)                                                                         \
    OF_ONE(n, fabs, abs)                                                                           \
    OF_ONE(n, floor, floor)                                                                        \
    OF_ONE(n, ceil, ceil)                                                                          \
    OF_ONE(n, trunc, trunc)                                                                        \
    OF_ONE(n, rint, roundeven)                                                                     \
    OF_ONE(n, round, round)                                                                        \
    OF_ONE(n, sqrt, sqrt)                                                                          \
    OF_TWO(n, copysign, copysign)                                                                  \
    OF_TWO(n, fmin, minnum)                                                                        \
    OF_TWO(n, fmax, maxnum)                                                                        \
    EXPORTED double##n rsqrt(double##n x) {                                                        \
        return 1 / sqrt(x);                                                                        \
    }                                                                                              \
    EXPORTED double##n fma(double##n a, double##n b, double##n c) {                                \
        return __builtin_elementwise_fma(a, b, c);                                                 \
    }                                                                                              \
    EXPORTED double##n mad(double##n a, double##n b, double##n c) {                                \
        return fma(a, b, c);                                                                       \
    }
#define OF_ONE(n, name, builtin)                                                                   \
    EXPORTED double##n name(double##n x) {                                                         \
        return __builtin_elementwise_##builtin(x);                                                 \
    }
#define OF_TWO(n, name, builtin)                                                                   \
    EXPORTED double##n name(double##n x, double##n y) {                                            \
        return __builtin_elementwise_##builtin(x, y);                                              \
    }
FOR_SHAPES(OF_DOUBLES)
LZ_ORDERING(double)

EXPORTED int isnan(double x) {
    return x != x;
}
EXPORTED int isinf(double x) {
    return fabs(x) == INFINITY;
}
EXPORTED int isfinite(double x) {
    return fabs(x) < INFINITY;
}

LZ_BIT_COUNTS(char, uchar)
LZ_BIT_COUNTS(uchar, uchar)
LZ_BIT_COUNTS(short, ushort)
LZ_BIT_COUNTS(ushort, ushort)
