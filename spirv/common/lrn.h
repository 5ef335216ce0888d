/* The arithmetic of local response normalization. With omega = k + alpha * (the window's squares):
 *   dst      = src * omega^-beta
 *   diff_src = g - 2 * alpha * beta * src * (the sum of t over the mirrored window),
 * where g = diff_dst * omega^-beta and t = g * src / omega. alpha is already divided by the size.
 */
#pragma once

#include "overflow.h"

#define DATA SPEC(16)
/* The window runs from BEFORE positions back to AFTER positions on. */
#define BEFORE SPEC(17)
#define AFTER SPEC(18)
/* Set for the usual beta, which needs only square roots. */
#define THREE_QUARTERS SPEC(19)

/* The largest g for which plain floats do. */
#define PLAIN_GRADIENT 0x1p60f

typedef struct {
    float k, alpha, beta;
    float slope; /* -2 * alpha * beta */
    float limit; /* the largest sum of squares for which plain floats do, if any */
    float alpha_mantissa, alpha_exponent; /* alpha may be too small for a float */
    float power_of_minus_one;
} Response;

typedef struct {
    vec factor;  /* omega^-beta */
    vec inverse; /* 1 / omega */
} Damping;

/* NVIDIA's native functions are good to about an ulp; elsewhere to some 11 bits. */
INLINE Damping damping(const Response *r, vec squares) {
    vec omega = fma(squares, (vec)r->alpha, (vec)r->k);
#ifdef __NVPTX__
    vec root = native_rsqrt(omega);
    if (THREE_QUARTERS)
        return (Damping){root * native_sqrt(root), root * root};
    vec factor = r->beta == 0.0f ? (vec)1.0f : native_exp2(-r->beta * native_log2(omega));
    return (Damping){factor, native_recip(omega)};
#else
    if (THREE_QUARTERS) {
        /* One Newton step. For infinity it gives NaN, and the rough root is right. The
         * types that can overflow have such windows worked out again. */
        vec rough = native_rsqrt(omega);
        vec root = fma(fma(-omega * rough, rough, 1.0f), 0.5f * rough, rough);
        if (!can_overflow(DATA))
            root = root == root ? root : rough;
        return (Damping){root * sqrt(root), root * root};
    }
    return (Damping){r->beta == 0.0f ? (vec)1.0f : exp2(-r->beta * log2(omega)), 1.0f / omega};
#endif
}

typedef struct {
    vec g, t;
} Terms;

INLINE Terms backward_terms(const Response *r, vec squares, vec x, vec diff_dst) {
    Damping d = damping(r, squares);
    vec g = diff_dst * d.factor;
    return (Terms){g, g * x * d.inverse};
}

INLINE vec gradient(const Response *r, vec x, vec g, vec t_sum) {
    return fma(x * t_sum, (vec)r->slope, g);
}
