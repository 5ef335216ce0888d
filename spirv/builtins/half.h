/* cl_khr_fp16, which libclc lacks on NVIDIA GPUs. The arithmetic is that of float. */
#pragma once

/* Conversions */

/* The nearest half, or its neighbour if that lies on the wrong side. A float holds every integer
 * that a half does not overflow on. */
#define TO_HALF_FROM(From, Exact, mode, is_wrong, towards)                                         \
    EXPORTED half convert_half##mode(From value) {                                                 \
        Exact x = value;                                                                           \
        half nearest = x;                                                                          \
        return is_wrong ? nextafter(nearest, (half)(towards)) : nearest;                           \
    }                                                                                              \
    LZ_FOR_WIDTHS(LANEWISE_CONVERSION, half, From, mode)
#define TO_HALF(From, Exact)                                                                       \
    LZ_CONVERT_FROM(half, From)                                                                    \
    TO_HALF_FROM(From, Exact, _rte, false, 0)                                                      \
    TO_HALF_FROM(From, Exact, _rtz, (x < 0 ? nearest < x : nearest > x), 0)                        \
    TO_HALF_FROM(From, Exact, _rtp, nearest < x, INFINITY)                                         \
    TO_HALF_FROM(From, Exact, _rtn, nearest > x, -INFINITY)
#define INTEGER_TO_HALF(From) TO_HALF(From, float)
LZ_FOR_INTEGERS(INTEGER_TO_HALF)
TO_HALF(half, float)
TO_HALF(float, float)
TO_HALF(double, double)

/* libclc has these, but rounds the smallest values the wrong way. */
#define STORES(n, From, mode)                                                                      \
    EXPORTED void vstore_half##n##mode(From##n x, size_t offset, half *p) {                        \
        vstore##n(convert_half##n##mode(x), offset, p);                                            \
    }                                                                                              \
    EXPORTED void vstorea_half##n##mode(From##n x, size_t offset, half *p) {                       \
        vstore_half##n##mode(x, 0, p + offset * vec_step(x));                                      \
    }
#define ROUNDED_STORES(From, mode)                                                                 \
    EXPORTED void vstore_half##mode(From x, size_t offset, half *p) {                              \
        p[offset] = convert_half##mode(x);                                                         \
    }                                                                                              \
    LZ_FOR_WIDTHS(STORES, From, mode)
ROUNDED_STORES(float, _rtz)
ROUNDED_STORES(float, _rtp)
ROUNDED_STORES(float, _rtn)
ROUNDED_STORES(double, _rtz)
ROUNDED_STORES(double, _rtp)
ROUNDED_STORES(double, _rtn)

#define FROM_HALF_AS(n, To, mode)                                                                  \
    EXPORTED To##n convert_##To##n##mode(half##n x) {                                              \
        return convert_##To##n##mode(convert_float##n(x));                                         \
    }
#define FROM_HALF_ROUNDED(To, sat)                                                                 \
    FOR_SHAPES(FROM_HALF_AS, To, sat##_rte)                                                        \
    FOR_SHAPES(FROM_HALF_AS, To, sat##_rtz)                                                        \
    FOR_SHAPES(FROM_HALF_AS, To, sat##_rtp) FOR_SHAPES(FROM_HALF_AS, To, sat##_rtn)
#define FROM_HALF(To) LZ_CONVERT_FROM(To, half) FROM_HALF_ROUNDED(To, )
#define INTEGER_FROM_HALF(To)                                                                      \
    FROM_HALF(To) FOR_SHAPES(FROM_HALF_AS, To, _sat) FROM_HALF_ROUNDED(To, _sat)
LZ_FOR_INTEGERS(INTEGER_FROM_HALF)
FROM_HALF(float)
FROM_HALF(double)

/* Mathematics */

#define UNARY(n, name)                                                                             \
    EXPORTED half##n name(half##n x) {                                                             \
        return convert_half##n(name(convert_float##n(x)));                                         \
    }
#define BINARY(n, name)                                                                            \
    EXPORTED half##n name(half##n x, half##n y) {                                                  \
        return convert_half##n(name(convert_float##n(x), convert_float##n(y)));                    \
    }
#define TERNARY(n, name)                                                                           \
    EXPORTED half##n name(half##n x, half##n y, half##n z) {                                       \
        return convert_half##n(                                                                    \
            name(convert_float##n(x), convert_float##n(y), convert_float##n(z)));                  \
    }
#define WITH(n, name, Second)                                                                      \
    EXPORTED half##n name(half##n x, Second y) {                                                   \
        return convert_half##n(name(convert_float##n(x), y));                                      \
    }
#define WITH_SECOND_RESULT(n, name)                                                                \
    EXPORTED half##n name(half##n x, half##n *second) {                                            \
        float##n wide, first = name(convert_float##n(x), &wide);                                   \
        *second = convert_half##n(wide);                                                           \
        return convert_half##n(first);                                                             \
    }

// clang-format off
#define MATHEMATICS(n, ...)                                                                        \
    UNARY(n, acos) UNARY(n, acosh) UNARY(n, acospi) UNARY(n, asin) UNARY(n, asinh)                 \
    UNARY(n, asinpi) UNARY(n, atan) UNARY(n, atanh) UNARY(n, atanpi) UNARY(n, cbrt)                \
    UNARY(n, ceil) UNARY(n, cos) UNARY(n, cosh) UNARY(n, cospi) UNARY(n, degrees) UNARY(n, erf)    \
    UNARY(n, erfc) UNARY(n, exp) UNARY(n, exp10) UNARY(n, exp2) UNARY(n, expm1) UNARY(n, fabs)     \
    UNARY(n, floor) UNARY(n, lgamma) UNARY(n, log) UNARY(n, log10) UNARY(n, log1p) UNARY(n, log2)  \
    UNARY(n, logb) UNARY(n, radians) UNARY(n, rint) UNARY(n, round) UNARY(n, rsqrt)                \
    UNARY(n, sign) UNARY(n, sin) UNARY(n, sinh) UNARY(n, sinpi) UNARY(n, sqrt) UNARY(n, tan)       \
    UNARY(n, tanh) UNARY(n, tanpi) UNARY(n, tgamma) UNARY(n, trunc)                                \
    BINARY(n, atan2) BINARY(n, atan2pi) BINARY(n, copysign) BINARY(n, fdim) BINARY(n, fmax)        \
    BINARY(n, fmin) BINARY(n, fmod) BINARY(n, hypot) BINARY(n, max) BINARY(n, maxmag)              \
    BINARY(n, min) BINARY(n, minmag) BINARY(n, pow) BINARY(n, powr) BINARY(n, remainder)           \
    BINARY(n, step) TERNARY(n, clamp) TERNARY(n, mad) TERNARY(n, mix) TERNARY(n, smoothstep)       \
    WITH(n, ldexp, int##n) WITH(n, pown, int##n) WITH(n, rootn, int##n)                            \
    WITH(n, frexp, int##n *) WITH(n, lgamma_r, int##n *)                                           \
    WITH_SECOND_RESULT(n, modf) WITH_SECOND_RESULT(n, sincos)
// clang-format on
FOR_SHAPES(MATHEMATICS)

/* Those for which a float's result, rounded, is not a half's. */
#define OWN_ARITHMETIC(n, ...)                                                                     \
    EXPORTED half##n fma(half##n x, half##n y, half##n z) {                                        \
        return __builtin_elementwise_fma(x, y, z);                                                 \
    }                                                                                              \
    EXPORTED half##n fract(half##n x, half##n *whole) {                                            \
        float##n wide, part = fract(convert_float##n(x), &wide);                                   \
        *whole = convert_half##n(wide);                                                            \
        return convert_half##n(part > 0x1.ffcp-1f ? 0x1.ffcp-1f : part);                           \
    }                                                                                              \
    EXPORTED half##n remquo(half##n x, half##n y, int##n *quotient) {                              \
        return convert_half##n(remquo(convert_float##n(x), convert_float##n(y), quotient));        \
    }                                                                                              \
    EXPORTED int##n ilogb(half##n x) {                                                             \
        return ilogb(convert_float##n(x));                                                         \
    }                                                                                              \
    EXPORTED half##n nan(ushort##n code) {                                                         \
        return as_half##n((ushort##n)(code & (ushort)0x1ff | (ushort)0x7e00));                     \
    }
FOR_SHAPES(OWN_ARITHMETIC)

EXPORTED half nextafter(half x, half y) {
    if (x != x || y != y || x == y)
        return x != x ? x : y;
    if (x == 0)
        return as_half((ushort)(as_ushort(y) & 0x8000 | 1));
    return as_half((ushort)(as_ushort(x) + ((x < y) == (x > 0) ? 1 : -1)));
}

#define WITH_SCALAR(n, name)                                                                       \
    EXPORTED half##n name(half##n x, half y) {                                                     \
        return name(x, (half##n)y);                                                                \
    }
LZ_FOR_WIDTHS(WITH_SCALAR, fmax)
LZ_FOR_WIDTHS(WITH_SCALAR, fmin)
LZ_FOR_WIDTHS(WITH_SCALAR, max)
LZ_FOR_WIDTHS(WITH_SCALAR, min)
LZ_FOR_WIDTHS(WITH, ldexp, int)
LZ_FOR_WIDTHS(LZ_LIFT2, half, nextafter)

#define VECTOR_FORMS(n, ...)                                                                       \
    EXPORTED half##n clamp(half##n x, half low, half high) {                                       \
        return clamp(x, (half##n)low, (half##n)high);                                              \
    }                                                                                              \
    EXPORTED half##n mix(half##n x, half##n y, half share) {                                       \
        return mix(x, y, (half##n)share);                                                          \
    }                                                                                              \
    EXPORTED half##n step(half edge, half##n x) {                                                  \
        return step((half##n)edge, x);                                                             \
    }                                                                                              \
    EXPORTED half##n smoothstep(half low, half high, half##n x) {                                  \
        return smoothstep((half##n)low, (half##n)high, x);                                         \
    }
LZ_FOR_WIDTHS(VECTOR_FORMS)

#define GEOMETRY(n)                                                                                \
    UNARY(n, normalize)                                                                            \
    EXPORTED half length(half##n x) {                                                              \
        return length(convert_float##n(x));                                                        \
    }                                                                                              \
    EXPORTED half distance(half##n x, half##n y) {                                                 \
        return distance(convert_float##n(x), convert_float##n(y));                                 \
    }                                                                                              \
    EXPORTED half dot(half##n x, half##n y) {                                                      \
        return dot(convert_float##n(x), convert_float##n(y));                                      \
    }
GEOMETRY()
GEOMETRY(2)
GEOMETRY(3)
GEOMETRY(4)
BINARY(3, cross)
BINARY(4, cross)

/* Relations. A true one is 1 in a scalar and -1 in a vector, as with the operators. */

#define PROPERTY(n, Result, name, expression)                                                      \
    EXPORTED Result##n name(half##n x) {                                                           \
        return expression;                                                                         \
    }
#define RELATION(n, Result, name, expression)                                                      \
    EXPORTED Result##n name(half##n x, half##n y) {                                                \
        return expression;                                                                         \
    }
#define RELATIONS(n, Result)                                                                       \
    PROPERTY(n, Result, isnan, x != x)                                                             \
    PROPERTY(n, Result, isinf, fabs(x) > HALF_MAX)                                                 \
    PROPERTY(n, Result, isfinite, fabs(x) <= HALF_MAX)                                             \
    PROPERTY(n, Result, isnormal, fabs(x) <= HALF_MAX && fabs(x) >= HALF_MIN)                      \
    PROPERTY(n, Result, signbit, as_short##n(x) < (short)0)                                        \
    RELATION(n, Result, isequal, x == y)                                                           \
    RELATION(n, Result, isnotequal, x != y)                                                        \
    RELATION(n, Result, isgreater, x > y)                                                          \
    RELATION(n, Result, isgreaterequal, x >= y)                                                    \
    RELATION(n, Result, isless, x < y)                                                             \
    RELATION(n, Result, islessequal, x <= y)                                                       \
    RELATION(n, Result, islessgreater, x<y || x> y)                                                \
    RELATION(n, Result, isordered, x == x && y == y)                                               \
    RELATION(n, Result, isunordered, x != x || y != y)
RELATIONS(, int)
LZ_FOR_WIDTHS(RELATIONS, short)

/* What only moves bits does so as for ushort. */

#define SELECT(n, Mask)                                                                            \
    EXPORTED half##n select(half##n x, half##n y, Mask##n mask) {                                  \
        return mask ? y : x;                                                                       \
    }
#define MOVES(n, ...)                                                                              \
    SELECT(n, short)                                                                               \
    SELECT(n, ushort)                                                                              \
    COPIES(half##n, ushort##n)                                                                     \
    EXPORTED half##n bitselect(half##n x, half##n y, half##n mask) {                               \
        ushort##n differences = as_ushort##n(x) ^ as_ushort##n(y);                                 \
        return as_half##n((ushort##n)(as_ushort##n(x) ^ differences & as_ushort##n(mask)));        \
    }
FOR_SHAPES(MOVES)

#define SHUFFLE(n, m)                                                                              \
    EXPORTED half##n shuffle(half##m x, ushort##n mask) {                                          \
        return as_half##n(shuffle(as_ushort##m(x), mask));                                         \
    }                                                                                              \
    EXPORTED half##n shuffle2(half##m x, half##m y, ushort##n mask) {                              \
        return as_half##n(shuffle2(as_ushort##m(x), as_ushort##m(y), mask));                       \
    }
#define SHUFFLES(n) SHUFFLE(n, 2) SHUFFLE(n, 4) SHUFFLE(n, 8) SHUFFLE(n, 16)
SHUFFLES(2)
SHUFFLES(4)
SHUFFLES(8)
SHUFFLES(16)

#define CONSTANT_LOAD(n, ...)                                                                      \
    EXPORTED half##n vload##n(size_t offset, const constant half *p)                               \
        LZ_LANEWISE(n, half, p[offset * n + i])
LZ_FOR_WIDTHS(CONSTANT_LOAD)
LZ_VECTOR_ACCESS(half)
