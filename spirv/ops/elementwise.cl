/* NumPy's element-wise operations on up to three tensors, in f32 or in 64-bit integers that wrap.
 * To the loop, a tensor of S64 is one of S32 with twice the strides: that of its low words. */
#define STATELESS
#define MAX_ROWS_IN_FLIGHT 2
#include "common/map.h"
#include "common/periodic.h"

#define DST SPEC(16)
#define SRC0 SPEC(17)
#define SRC1 SPEC(18)
#define SRC2 SPEC(19)
#define DST_TYPE SPEC(20)
#define SRC0_TYPE SPEC(21)
#define SRC1_TYPE SPEC(22)
#define SRC2_TYPE SPEC(23)
#define ALGORITHM SPEC(24)
#define IN_FLOATS SPEC(25)

// clang-format off
/* Those from AND on have two sources, and SELECT has three. */
enum Algorithm {
    CAST, NEG, ABS, SIGN, FLOOR, CEIL, TRUNC, SIN, COS, ERF, EXPM1, LOG1P, IS_NAN, IS_INF, NOT,
    AND, OR, XOR, ADD, SUB, MUL, DIV, FLOOR_DIV, MOD, FMOD, POW, MAX, MIN, EQ, NE, LT, LE, GT, GE,
    SELECT
};
// clang-format on

#define MAX_SOURCES 3
#define IS(algorithm) (ALGORITHM == algorithm)
#define IS_WITHIN(first, last) (ALGORITHM >= first && ALGORITHM <= last)
#define COMPARE(a, b)                                                                              \
    (IS(EQ) ? a == b : IS(NE) ? a != b : IS(LT) ? a < b : IS(LE) ? a <= b : IS(GT) ? a > b : a >= b)

typedef struct {
    Sweep sweep;
    View dst;
    Broadcast srcs[MAX_SOURCES];
} Params;

typedef struct {
    const Params *p;
    Tensor dst;
    const global uchar *srcs[MAX_SOURCES];
} Task;

/* All bits of elements of S64, and else those that load_bits gives. */
typedef ulvec Raw;

typedef struct {
    Raw a, b, c;
} Result;

#ifdef CPU_SCHEDULE
INLINE bool is_run_of_longs(Tensor t, int lanes) {
    return access_of(t.traits) == STRIDED && t.view->step == 2 && is_whole(lanes);
}
#endif

INLINE Raw load_raw(const Task *task, int n, int traits, int type, idx i, int lanes) {
    const Broadcast *where = &task->p->srcs[n];
    Tensor t = tensor(task->srcs[n], traits, &where->view);
    if (access_of(traits) == RUN)
        return to_ulvec(fetch_bits(t, i, lanes));
#ifdef CPU_SCHEDULE
    if (type == S64 && is_run_of_longs(t, lanes))
        return vload16(0, (const global ulong *)address_of(t, offset_of(t, i)));
#endif
    Spots spots = find_spots(traits, where, i, lanes);
    Raw raw = to_ulvec(load_bits_at(t, spots, lanes));
    if (type == S64)
        raw |= to_ulvec(load_bits_at(alike(t, t.data + 4, S32), spots, lanes)) << 32;
    return raw;
}

INLINE void store_raw(Tensor t, idx i, int lanes, Raw raw) {
    idx offset = offset_of(t, i);
#ifdef CPU_SCHEDULE
    if (DST_TYPE == S64 && is_run_of_longs(t, lanes)) {
        vstore16(raw, 0, (global ulong *)address_of(t, offset));
        return;
    }
#endif
    store_bits(t, offset, lanes, to_uvec(raw));
    if (DST_TYPE == S64)
        store_bits(alike(t, t.data + 4, S32), offset, lanes, to_uvec(raw >> 32));
}

INLINE lvec integers_of(int type, Raw raw) {
    return type == S64 ? as_lvec(raw) : to_lvec(narrow_integers(type, to_uvec(raw)));
}

INLINE vec floats_of(int type, Raw raw) {
    if (is_float(type))
        return decode(type, to_uvec(raw));
    return type == S64 ? to_vec(as_lvec(raw)) : to_vec(narrow_integers(type, to_uvec(raw)));
}

/* Truncates and saturates, and takes NaN to 0. */
INLINE lvec to_longs(vec x) {
    lvec limit = to_lvec(x > 0.0f) ? (lvec)LONG_MAX : to_lvec(x < 0.0f) & LONG_MIN;
    ivec fits = fabs(x) < 0x1p63f;
    return to_lvec(fits) ? to_lvec(fits ? x : 0.0f) : limit;
}

INLINE Raw raw_of_integers(lvec z) {
    if (DST_TYPE == S64)
        return as_ulvec(z);
    if (is_float(DST_TYPE))
        return to_ulvec(encode(DST_TYPE, to_vec(z)));
    uvec low = to_uvec(DST_TYPE == BOOL ? (z != 0) & 1 : z);
    return to_ulvec(DST_TYPE == S32 ? low : low << 24);
}

INLINE Raw raw_of_floats(vec y) {
    if (is_float(DST_TYPE))
        return to_ulvec(encode(DST_TYPE, y));
    if (DST_TYPE == S64)
        return as_ulvec(to_longs(y));
    ivec whole = DST_TYPE == BOOL ? (y != 0.0f) & 1 : round_to_integers(S32, trunc(y));
    return to_ulvec(DST_TYPE == S32 ? as_uvec(whole) : as_uvec(whole) << 24);
}

INLINE vec library_function(vec x) {
#ifdef CPU_SCHEDULE
    return IS(ERF) ? erf(x) : IS(EXPM1) ? expm1(x) : log1p(x);
#else
    /* Intel's functions of a vector may be loops over private memory. */
    vec y;
    EACH_LANE(lane)
        y[lane] = IS(ERF) ? erf(x[lane]) : IS(EXPM1) ? expm1(x[lane]) : log1p(x[lane]);
    return y;
#endif
}

/* The quotient comes from the remainder, so that a rounding of a / b cannot make it one more. */
INLINE vec divide_floats(vec a, vec b, int lanes) {
    vec rest = exact_remainder(a, b, lanes);
    if (IS(FMOD))
        return rest;
    ivec borrows = (rest != 0.0f) & ((rest < 0.0f) ^ (b < 0.0f));
    if (IS(MOD))
        return rest == 0.0f ? with_sign_of(b, 0.0f) : borrows ? rest + b : rest;
    vec whole = rint(quotient(a - rest, b)) + to_vec(borrows);
    return b == 0.0f ? a / b : whole == 0.0f ? with_sign_of(a * b, 0.0f) : whole;
}

INLINE vec apply_to_floats(vec a, vec b, int lanes) {
    if (IS_WITHIN(NEG, SIGN))
        return IS(NEG) ? -a : IS(ABS) ? fabs(a) : fabs(a) > 0.0f ? with_sign_of(a, 1.0f) : a;
    if (IS_WITHIN(FLOOR, TRUNC))
        return IS(FLOOR) ? floor(a) : IS(CEIL) ? ceil(a) : trunc(a);
    if (IS_WITHIN(SIN, COS))
        return sine_or_cosine(a, IS(COS), lanes);
    if (IS_WITHIN(ERF, LOG1P))
        return library_function(a);
    if (IS_WITHIN(IS_NAN, IS_INF))
        return (IS(IS_NAN) ? a != a : fabs(a) == INFINITY) ? (vec)1.0f : (vec)0.0f;
    if (IS_WITHIN(ADD, DIV))
        return IS(ADD) ? a + b : IS(SUB) ? a - b : IS(MUL) ? a * b : quotient(a, b);
    if (IS_WITHIN(FLOOR_DIV, FMOD))
        return divide_floats(a, b, lanes);
    if (IS(POW))
        return raised(a, b);
    if (IS_WITHIN(MAX, MIN))
        return IS(MAX) ? max_or_nan(a, b) : min_or_nan(a, b);
    if (IS_WITHIN(EQ, GE))
        return COMPARE(a, b) ? (vec)1.0f : (vec)0.0f;
    return a;
}

INLINE lvec negated(lvec a) {
    return as_lvec(-as_ulvec(a));
}

/* A CPU traps on a / 0, and on the least number over -1. Both are taken as a / 1 first. */
INLINE lvec divide_integers(lvec a, lvec b) {
    lvec safe = ((b == 0) | (b == -1)) ? (lvec)1 : b;
    lvec whole = a / safe, rest = a - whole * safe;
    lvec borrows = IS_WITHIN(FLOOR_DIV, MOD) ? (rest != 0) & ((rest ^ b) < 0) : (lvec)0;
    if (IS_WITHIN(MOD, FMOD))
        return rest + (b & borrows);
    return b == 0 ? (lvec)0 : b == -1 ? negated(a) : whole + borrows;
}

/* A negative power truncates to 0, but for those of 1 and -1. */
INLINE lvec integer_power(lvec base, lvec exponent, int lanes) {
    ulvec power = 1, square = as_ulvec(base);
    ulvec left = as_ulvec(exponent < 0 ? exponent & 1 : exponent);
    for (; any_lane(to_ivec(left != 0), lanes); left >>= 1, square *= square)
        power = (left & 1) != 0 ? power * square : power;
    return ((exponent < 0) & (base != 1) & (base != -1)) ? (lvec)0 : as_lvec(power);
}

/* Whole exponents are exact. A root that is whole must not be truncated for pow's error. */
INLINE lvec power_by_float(lvec base, vec exponent, int lanes) {
    ivec is_whole = (exponent == trunc(exponent)) & (fabs(exponent) < 0x1p63f);
    vec rough = raised(to_vec(base), exponent), near = rint(rough);
    rough = fabs(rough - near) <= rough * 0x1p-21f ? near : rough;
    lvec exact = integer_power(base, to_lvec(is_whole ? exponent : 0.0f), lanes);
    return to_lvec(is_whole) ? exact : to_longs(rough);
}

INLINE lvec apply_to_integers(lvec a, lvec b, int lanes) {
    ulvec x = as_ulvec(a), y = as_ulvec(b);
    if (IS_WITHIN(NEG, SIGN))
        return IS(NEG) ? negated(a) : IS(ABS) ? (a < 0 ? negated(a) : a) : (a < 0) - (a > 0);
    if (IS_WITHIN(IS_NAN, IS_INF))
        return 0;
    if (IS(NOT))
        return a ^ (SRC0_TYPE == BOOL ? 1L : SRC0_TYPE == U8 ? 255L : -1L);
    if (IS_WITHIN(AND, XOR))
        return IS(AND) ? a & b : IS(OR) ? a | b : a ^ b;
    if (IS_WITHIN(ADD, MUL))
        return as_lvec(IS(ADD) ? x + y : IS(SUB) ? x - y : x * y);
    if (IS_WITHIN(DIV, FMOD))
        return divide_integers(a, b);
    if (IS(POW))
        return integer_power(a, b, lanes);
    if (IS_WITHIN(MAX, MIN))
        return (IS(MAX) ? a > b : a < b) ? a : b;
    if (IS_WITHIN(EQ, GE))
        return COMPARE(a, b) & 1;
    return a;
}

INLINE Result compute(const Task *task, State state, idx i, int lanes) {
    Result at = {load_raw(task, 0, SRC0, SRC0_TYPE, i, lanes), 0, 0};
    if (ALGORITHM >= AND)
        at.b = load_raw(task, 1, SRC1, SRC1_TYPE, i, lanes);
    if (IS(SELECT))
        at.c = load_raw(task, 2, SRC2, SRC2_TYPE, i, lanes);
    return at;
}

INLINE Raw evaluate(Result at, int lanes) {
    if (IS(SELECT))
        at.a = to_lvec(floats_of(SRC2_TYPE, at.c) != 0.0f) ? at.a : at.b;
    if ((IS(CAST) || IS(SELECT)) && DST_TYPE == SRC0_TYPE)
        return at.a;
    if (IN_FLOATS) {
        vec a = floats_of(SRC0_TYPE, at.a), b = floats_of(SRC1_TYPE, at.b);
        return raw_of_floats(apply_to_floats(a, b, lanes));
    }
    lvec a = integers_of(SRC0_TYPE, at.a);
    if (IS(POW) && is_float(SRC1_TYPE))
        return raw_of_integers(power_by_float(a, floats_of(SRC1_TYPE, at.b), lanes));
    return raw_of_integers(apply_to_integers(a, integers_of(SRC1_TYPE, at.b), lanes));
}

INLINE void deliver(const Task *task, Result at, idx i, int lanes) {
    store_raw(task->dst, i, lanes, evaluate(at, lanes));
}

#include <map_loop.h>

KERNEL elementwise(Params p, global void *dst, const global uchar *src0, const global uchar *src1,
                   const global uchar *src2) {
    Task task = {&p, tensor(dst, DST, &p.dst), {src0, src1, src2}};
    map(&task, &p.sweep);
}
