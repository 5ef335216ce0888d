/* The native_ functions that libclc leaves to instructions which PTX lacks. */
#pragma once

#define NATIVE(n, ...)                                                                             \
    EXPORTED float##n native_exp10(float##n x) {                                                   \
        return native_exp2(x * (M_LN10_F * M_LOG2E_F));                                            \
    }                                                                                              \
    EXPORTED float##n native_log10(float##n x) {                                                   \
        return native_log2(x) * (M_LN2_F * M_LOG10E_F);                                            \
    }                                                                                              \
    EXPORTED float##n native_powr(float##n x, float##n y) {                                        \
        return native_exp2(y * native_log2(x));                                                    \
    }                                                                                              \
    EXPORTED float##n native_tan(float##n x) {                                                     \
        return native_divide(native_sin(x), native_cos(x));                                        \
    }
FOR_SHAPES(NATIVE)
