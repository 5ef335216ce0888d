/* Single-precision mathematics, built on the hardware's approximate exp2 and log2. */
#pragma once

#define LZ_UNARY(name, expression)                                                                 \
    LZ_BUILTIN float name(float x) {                                                               \
        return expression;                                                                         \
    }                                                                                              \
    LZ_FOR_WIDTHS(LZ_LIFT1, float, name, float)
#define LZ_BINARY(name, expression)                                                                \
    LZ_BUILTIN float name(float x, float y) {                                                      \
        return expression;                                                                         \
    }                                                                                              \
    LZ_FOR_WIDTHS(LZ_LIFT2, float, name)

/* A true comparison is 1 in a scalar and -1 in a vector, as with the operators. */
#define LZ_PREDICATE(n, name, expression)                                                          \
    LZ_BUILTIN int##n name(float##n x) {                                                           \
        return expression;                                                                         \
    }
#define LZ_PREDICATES(name, expression)                                                            \
    LZ_PREDICATE(, name, expression) LZ_FOR_WIDTHS(LZ_PREDICATE, name, expression)

LZ_UNARY(fabs, __builtin_elementwise_abs(x))
LZ_UNARY(floor, __builtin_elementwise_floor(x))
LZ_UNARY(ceil, __builtin_elementwise_ceil(x))
LZ_UNARY(trunc, __builtin_elementwise_trunc(x))
LZ_UNARY(rint, __builtin_elementwise_roundeven(x))
LZ_UNARY(round, __builtin_elementwise_round(x))
LZ_UNARY(rsqrt, __nvvm_rsqrt_approx_f(x))
LZ_UNARY(exp2, __nvvm_ex2_approx_f(x))
LZ_BINARY(fmin, __builtin_fminf(x, y))
LZ_BINARY(fmax, __builtin_fmaxf(x, y))
LZ_BINARY(copysign, __builtin_elementwise_copysign(x, y))
LZ_PREDICATES(isnan, x != x)
LZ_PREDICATES(isinf, fabs(x) == INFINITY)
LZ_PREDICATES(isfinite, fabs(x) < INFINITY)

LZ_BUILTIN float fma(float a, float b, float c) {
    return __builtin_elementwise_fma(a, b, c);
}
LZ_BUILTIN float mad(float a, float b, float c) {
    return fma(a, b, c);
}
LZ_FOR_WIDTHS(LZ_LIFT3, float, fma)
LZ_FOR_WIDTHS(LZ_LIFT3, float, mad)

LZ_BUILTIN float lz_sqrt_approx(float x) {
    __asm__("sqrt.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));
    return x;
}

/* One Newton step, which makes the roots of squares exact. */
LZ_BUILTIN float lz_sqrt(float x) {
    float inverse = rsqrt(x), rough = x * inverse;
    float root = fma(fma(-rough, rough, x), 0.5f * inverse, rough);
    return x == 0.0f || x == INFINITY ? x : root;
}

LZ_UNARY(sqrt, lz_sqrt(x))
LZ_UNARY(native_sqrt, lz_sqrt_approx(x))
LZ_UNARY(native_rsqrt, __nvvm_rsqrt_approx_ftz_f(x))
LZ_UNARY(native_recip, __nvvm_rcp_approx_ftz_f(x))
LZ_UNARY(native_exp2, __nvvm_ex2_approx_ftz_f(x))
LZ_UNARY(native_log2, __nvvm_lg2_approx_ftz_f(x))
LZ_UNARY(native_exp, native_exp2(x *M_LOG2E_F))
LZ_UNARY(native_log, native_log2(x) * M_LN2_F)
LZ_UNARY(native_sin, __nvvm_sin_approx_f(x))
LZ_UNARY(native_cos, __nvvm_cos_approx_f(x))
LZ_BINARY(native_divide, __nvvm_div_approx_ftz_f(x, y))

/* 2 to the power a * (b + tail), with the rounding error of the product put back. */
LZ_BUILTIN float lz_exp2_product(float a, float b, float tail) {
    float high = a * b;
    float low = fabs(high) < 200.0f ? fma(a, tail, fma(a, b, -high)) : 0.0f;
    return exp2(high) * fma(low, M_LN2_F, 1.0f);
}

LZ_UNARY(exp, lz_exp2_product(x, M_LOG2E_F, 1.92596299e-8f))

/* Writes x as m * 2^exponent with m near 1, and returns ln m. */
LZ_BUILTIN float lz_log_mantissa(float x, private float *exponent) {
    bool tiny = x < FLT_MIN;
    int bits = as_int(tiny ? x * 0x1p24f : x);
    int e = (bits - as_int(M_SQRT1_2_F)) >> 23;
    float m = as_float(bits - (e << 23));
    float s = native_divide(m - 1.0f, m + 1.0f);
    float z = s * s;
    float series = fma(z, fma(z, fma(z, 2.0f / 9, 2.0f / 7), 2.0f / 5), 2.0f / 3);
    bool ordinary = x > 0.0f && x < INFINITY;
    *exponent = ordinary ? e - (tiny ? 24 : 0) : __nvvm_lg2_approx_f(x);
    /* 2s = f - s*f with f = m - 1 exact, which keeps the division's error out of the lead term. */
    return ordinary ? fma(s, fma(z, series, 1.0f - m), m - 1.0f) : 0.0f;
}

LZ_BUILTIN float lz_log(float x, float per_octave, float per_nat) {
    float exponent;
    float rest = lz_log_mantissa(x, &exponent);
    return fma(exponent, per_octave, rest * per_nat);
}

LZ_UNARY(log, lz_log(x, M_LN2_F, 1.0f))
LZ_UNARY(log2, lz_log(x, 1.0f, M_LOG2E_F))
LZ_UNARY(log10, lz_log(x, M_LN2_F *M_LOG10E_F, M_LOG10E_F))

LZ_BUILTIN float lz_log1p(float x) {
    float u = 1.0f + x;
    return u == 1.0f || u == INFINITY ? x : log(u) * (x / (u - 1.0f));
}

LZ_BUILTIN float lz_expm1(float x) {
    float series = 1.0f / 40320;
    series = fma(fma(fma(series, x, 1.0f / 5040), x, 1.0f / 720), x, 1.0f / 120);
    series = fma(fma(fma(series, x, 1.0f / 24), x, 1.0f / 6), x, 0.5f);
    return fabs(x) < 0.5f ? fma(series * x, x, x) : exp(x) - 1.0f;
}

LZ_BUILTIN float lz_tanh(float x) {
    float t = lz_expm1(-2.0f * fabs(x));
    return copysign(native_divide(t, t + 2.0f), x);
}

/* Least-squares fits: erf(x) / x in x^2 below 1, and log2(erfc(x)) from 1 to 4. */
LZ_BUILTIN float lz_erf(float x) {
    float z = x * x;
    float near = 7.93342245e-05f;
    near = fma(fma(fma(near, z, -8.03482799e-04f), z, 5.19121661e-03f), z, -2.68553987e-02f);
    near = fma(fma(fma(near, z, 1.12836257e-01f), z, -3.76126299e-01f), z, 1.12837917e+00f);
    float a = fabs(x);
    float far = 2.21135064e-04f;
    far = fma(fma(fma(far, a, -3.79177308e-03f), a, 2.96953585e-02f), a, -1.45041749e-01f);
    far = fma(fma(fma(far, a, -9.24835379e-01f), a, -1.62357572e+00f), a, -1.08859792e-03f);
    return a < 1.0f ? x * near : copysign(a > 4.0f ? 1.0f : 1.0f - native_exp2(far), x);
}

LZ_BUILTIN float lz_pow(float x, float y) {
    float exponent;
    float rest = lz_log_mantissa(fabs(x), &exponent) * M_LOG2E_F;
    float log2_x = exponent + rest;
    float magnitude = lz_exp2_product(y, log2_x, rest - (log2_x - exponent));
    bool whole = y == rint(y);
    bool odd = whole && 0.5f * y != rint(0.5f * y);
    if (y == 0.0f || x == 1.0f || (x == -1.0f && isinf(y)))
        return 1.0f;
    if (x < 0.0f && x > -INFINITY && !whole)
        return NAN;
    return odd ? copysign(magnitude, x) : magnitude;
}

LZ_UNARY(log1p, lz_log1p(x))
LZ_UNARY(expm1, lz_expm1(x))
LZ_UNARY(tanh, lz_tanh(x))
LZ_UNARY(erf, lz_erf(x))
LZ_BINARY(pow, lz_pow(x, y))
