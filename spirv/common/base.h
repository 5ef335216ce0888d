/* What every shipped kernel builds on: constants, the vector type and unrolled loops. */
#pragma once

#include <schedule.h>

#define INLINE static inline __attribute__((always_inline))
#define PASTE(a, b) PASTE_TOKENS(a, b)
#define PASTE_TOKENS(a, b) a##b

/* `#define NAME SPEC(id)` declares a specialization constant, 0 unless the host sets it by NAME.
 * Ids 0 and 33 are shared, 4 to 7 and 32 belong to post-ops, the others up to 15 to a loop and the
 * rest to a kernel. One function per id keeps each id to one declaration in SPIR-V. */
#define SPEC(id) spec_##id()
#define DECLARE_SPEC(id)                                                                           \
    INLINE __attribute__((unused)) int spec_##id(void) {                                           \
        return SPEC_CONSTANT(id, 0);                                                               \
    }
// clang-format off
#define EACH_OF_32(X)                                                                              \
    X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15) X(16)    \
    X(17) X(18) X(19) X(20) X(21) X(22) X(23) X(24) X(25) X(26) X(27) X(28) X(29) X(30) X(31)
// clang-format on
EACH_OF_32(DECLARE_SPEC)
DECLARE_SPEC(32)
DECLARE_SPEC(33)

/* How many of a vector's WIDTH lanes a full step uses. The compiler drops the others. */
#define LANES SPEC(0)

/* The build makes this NVIDIA's limit on a work-item's registers, unless it is 0. Without one, its
 * compiler may save registers by waiting for one load before it starts the next. */
#define REGISTERS SPEC(33)

#define VECTOR(T) PASTE(T, WIDTH)
typedef VECTOR(float) vec;
typedef VECTOR(int) ivec;
typedef VECTOR(uint) uvec;
#define as_vec(x) VECTOR(as_float)(x)
#define as_ivec(x) VECTOR(as_int)(x)
#define as_uvec(x) VECTOR(as_uint)(x)
#define LANE_BITS ((uvec)1 << as_uvec(LANE_IDS))
#define to_vec(x) VECTOR(convert_float)(x)
#define to_ivec(x) VECTOR(convert_int)(x)

/* NVIDIA's compiler folds constants but unrolls no loop by them. So a loop that must be
 * straight code is unrolled here to a fixed `limit`, with each copy guarded by `count`. */
#define UNROLLED(i, limit, count)                                                                  \
    _Pragma("unroll") for (int i = 0; i < (limit); i++) if (i < (count))
#define EACH_LANE(lane) _Pragma("unroll") for (int lane = 0; lane < WIDTH; lane++)

/* Of a power of two. Division by a constant is slow on NVIDIA, but this folds. */
INLINE int log2_of(int n) {
    return 31 - clz(n);
}

/* A condition as a lane mask. Selecting by it cannot turn into a branch, which would keep the
 * loads on either side from being in flight together. */
INLINE ivec lanes_if(bool condition) {
    return (ivec)(-(int)condition);
}

#define RARELY(condition) __builtin_expect(condition, false)

/* Whether a mask `holds` in any of the first `lanes` lanes. */
INLINE bool any_lane(ivec holds, int lanes) {
#ifdef CPU_SCHEDULE
    return any(holds & (LANE_IDS < lanes));
#else
    bool found = false;
    UNROLLED(lane, WIDTH, lanes)
        found |= holds[lane] != 0;
    return found;
#endif
}

/* `values`, or zeros. A CPU predicts the branch. */
INLINE vec zero_unless(bool condition, vec values) {
#ifdef CPU_SCHEDULE
    if (__builtin_expect(condition, true))
        return values;
    return 0.0f;
#else
    return lanes_if(condition) ? values : 0.0f;
#endif
}

/* The larger of two values, or `a` if `b` is NaN. */
INLINE vec larger(vec a, vec b) {
#ifdef CPU_SCHEDULE
    return b > a ? b : a;
#else
    return fmax(a, b);
#endif
}

/* The larger of two values, or NaN if either is NaN. */
INLINE vec max_or_nan(vec a, vec b) {
#if __CUDA_ARCH__ >= 800
    return __builtin_elementwise_maximum(a, b);
#else
    return as_vec(as_ivec(b > a ? b : a) | (b != b));
#endif
}

INLINE vec min_or_nan(vec a, vec b) {
#if __CUDA_ARCH__ >= 800
    return __builtin_elementwise_minimum(a, b);
#else
    return as_vec(as_ivec(b < a ? b : a) | (b != b));
#endif
}

/* a / b, exact where the quotient is. OpenCL allows plain division an error of 2.5 ulp, which
 * would tip a half the wrong way when the result is rounded to an integer. */
INLINE vec quotient(vec a, vec b) {
    vec rough = a / b;
    vec refined = rough + fma(-rough, b, a) / b;
    return refined == refined ? refined : rough;
}
