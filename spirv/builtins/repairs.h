/* What libclc gets wrong, or lacks in some of its releases. */
#pragma once

#define TRAILING_ZEROS(T)                                                                          \
    EXPORTED T ctz(T x) {                                                                          \
        return x ? __builtin_ctzl(x) : 8 * sizeof x;                                               \
    }                                                                                              \
    LZ_FOR_WIDTHS(LZ_LIFT1, T, ctz, T)
LZ_FOR_INTEGERS(TRAILING_ZEROS)

#define SUB_SAT(n, T)                                                                              \
    EXPORTED T##n sub_sat(T##n a, T##n b) {                                                        \
        return __builtin_elementwise_sub_sat(a, b);                                                \
    }
#define SUB_SATS(T) FOR_SHAPES(SUB_SAT, T)
LZ_FOR_INTEGERS(SUB_SATS)

#define MAD_SAT(T, Wide, lowest, highest)                                                          \
    EXPORTED T mad_sat(T a, T b, T c) {                                                            \
        Wide sum = (Wide)a * b + c;                                                                \
        return sum < lowest ? lowest : sum > highest ? highest : sum;                              \
    }                                                                                              \
    LZ_FOR_WIDTHS(LZ_LIFT3, T, mad_sat)
MAD_SAT(int, long, INT_MIN, INT_MAX)
MAD_SAT(uint, ulong, 0, UINT_MAX)
MAD_SAT(long, __int128, LONG_MIN, LONG_MAX)
MAD_SAT(ulong, unsigned __int128, 0, ULONG_MAX)

/* The nearest value, or its neighbour if that lies on the wrong side. From `end` on, it cannot be
 * converted back. */
#define ROUNDED(To, From, end, mode, is_wrong, towards)                                            \
    EXPORTED To convert_##To##mode(From x) {                                                       \
        To nearest = x;                                                                            \
        bool is_above = nearest >= end || (From)nearest > x;                                       \
        bool is_below = !is_above && (From)nearest < x;                                            \
        return is_wrong ? nextafter(nearest, (To)(towards)) : nearest;                             \
    }                                                                                              \
    LZ_FOR_WIDTHS(LANEWISE_CONVERSION, To, From, mode)
#define LANEWISE_CONVERSION(n, To, From, mode)                                                     \
    EXPORTED To##n convert_##To##n##mode(From##n x) LZ_LANEWISE(n, To, convert_##To##mode(x[i]))
#define ROUNDINGS(To, From, end)                                                                   \
    ROUNDED(To, From, end, _rtz, (x < 0 ? is_below : is_above), 0)                                 \
    ROUNDED(To, From, end, _rtp, is_below, INFINITY)                                               \
    ROUNDED(To, From, end, _rtn, is_above, -INFINITY)
ROUNDINGS(float, int, 0x1p31f)
ROUNDINGS(float, uint, 0x1p32f)
ROUNDINGS(float, long, 0x1p63f)
ROUNDINGS(float, ulong, 0x1p64f)
ROUNDINGS(double, long, 0x1p63)
ROUNDINGS(double, ulong, 0x1p64)

/* The sum wraps, which only an unsigned one may. */
#define MAD_HI(n, T)                                                                               \
    EXPORTED T##n mad_hi(T##n a, T##n b, T##n c) {                                                 \
        return convert_##T##n(convert_ulong##n(mul_hi(a, b)) + convert_ulong##n(c));               \
    }
#define MAD_HIS(T) FOR_SHAPES(MAD_HI, T)
LZ_FOR_INTEGERS(MAD_HIS)

#define EDGES(n, ...)                                                                              \
    EXPORTED double##n ldexp(double##n x, int##n exponent) {                                       \
        return __builtin_elementwise_ldexp(x, exponent);                                           \
    }                                                                                              \
    EXPORTED double##n nan(ulong##n code) {                                                        \
        return as_double##n(code >> 13 | 0x7ff8000000000000);                                      \
    }                                                                                              \
    EXPORTED float##n rootn(float##n x, int##n degree) {                                           \
        return convert_float##n(rootn(convert_double##n(x), degree));                              \
    }
FOR_SHAPES(EDGES)

#define WITH_SCALARS(n, ...)                                                                       \
    EXPORTED double##n ldexp(double##n x, int exponent) {                                          \
        return ldexp(x, (int##n)exponent);                                                         \
    }                                                                                              \
    EXPORTED double##n smoothstep(double low, double high, double##n x) {                          \
        return smoothstep((double##n)low, (double##n)high, x);                                     \
    }
LZ_FOR_WIDTHS(WITH_SCALARS)

/* Asynchronous copies of T as those of Bits, which has the same size. */
#define COPIES_BETWEEN(to, from, T, Bits)                                                          \
    EXPORTED event_t async_work_group_copy(to T *dst, const from T *src, size_t count,             \
                                           event_t event) {                                        \
        return async_work_group_strided_copy(dst, src, count, 1, event);                           \
    }                                                                                              \
    EXPORTED event_t async_work_group_strided_copy(to T *dst, const from T *src, size_t count,     \
                                                   size_t stride, event_t event) {                 \
        return async_work_group_strided_copy((to Bits *)dst, (const from Bits *)src, count,        \
                                             stride, event);                                       \
    }
#define COPIES(T, Bits)                                                                            \
    COPIES_BETWEEN(local, global, T, Bits) COPIES_BETWEEN(global, local, T, Bits)
#define COPIES_OF_THREE(T) COPIES(T##3, T##4)
LZ_FOR_INTEGERS(COPIES_OF_THREE)
COPIES_OF_THREE(float)
COPIES_OF_THREE(double)

/* The gamma function of x > 0 is the product of these two, neither of which overflows with it. */
HELPER double2 gamma_factors(double x) {
    /* Stirling's series holds from 12 on, and each step up to there multiplies the function. */
    int steps = x < 12 ? 12 - (int)x : 0;
    double y = x + steps, lost = x - (y - steps), rise = 1;
    for (int i = 0; i < steps; i++)
        rise *= x + i;
    double z = 1 / (y * y), series = 1.0 / 156;
    series = fma(fma(fma(series, z, -691.0 / 360360), z, 1.0 / 1188), z, -1.0 / 1680);
    series = fma(fma(fma(series, z, 1.0 / 1260), z, -1.0 / 360), z, 1.0 / 12) / y;
    double correction = exp(fma(lost, log(y) - 0.5 / y, series));
    double root = pow(y, 0.5 * y - 0.25), sqrt_2_pi = 2.5066282746310005;
    return (double2)(root * exp(-y) * sqrt_2_pi * correction / rise, root);
}

/* libclc's is the exponential of lgamma, which loses up to ten bits. */
__attribute__((overloadable)) double tgamma(double x) {
    if (x != x || fabs(x) < 0x1p-60)
        return 1 / x;
    if (x < 0 && x == rint(x))
        return NAN;
    double2 factors = gamma_factors(fmin(fabs(x), 200.0));
    return x > 0 ? factors.x * factors.y : -M_PI / (x * sinpi(x)) / factors.x / factors.y;
}
EXPORTED float tgamma(float x) {
    return tgamma((double)x);
}
LZ_FOR_WIDTHS(LZ_LIFT1, float, tgamma, float)
LZ_FOR_WIDTHS(LZ_LIFT1, double, tgamma, double)
