/* dst = (src_scale * (src - src_zero) + beta * (dst - dst_zero)) / dst_scale + dst_zero. */
#define SMALL_TYPES
#include "common/exact.h"
#include "common/map.h"

#define SRC SPEC(16)
#define DST SPEC(17)
#define SRC_SCALES SPEC(18)
#define DST_SCALES SPEC(19)
#define SRC_ZERO_POINTS SPEC(20)
#define DST_ZERO_POINTS SPEC(21)
/* Which of those four take part, as bits in that order. */
#define PRESENT SPEC(22)
#define ACCUMULATES SPEC(23)
/* Set to compute in integers, in the lanes whose scales allow it. */
#define EXACT SPEC(24)

/* Larger scales are not taken as integers. */
#define LARGEST_WHOLE_SCALE 0x1p28f
#define ROOT_UNIT 0x1p-65f

enum Option { SRC_SCALE, DST_SCALE, SRC_ZERO, DST_ZERO, OPTIONS };

typedef struct {
    Sweep sweep;
    View src, dst;
    Broadcast options[OPTIONS];
    Int64 whole_beta;
    float beta;
} Params;

typedef struct {
    const Params *p;
    Tensor src, dst;
    const global void *options[OPTIONS];
} Task;

typedef struct {
    uvec options[OPTIONS];
} State;

/* The bits to store if IN_INTEGERS, and else floats. */
typedef vec Result;
#define IN_INTEGERS (EXACT || (has(DST_ZERO) && type_of(DST) == S32))

INLINE bool has(int option) {
    return PRESENT >> option & 1;
}

INLINE State prepare(const Task *task, idx i, int lanes) {
    int traits[OPTIONS] = {SRC_SCALES, DST_SCALES, SRC_ZERO_POINTS, DST_ZERO_POINTS};
    State state;
    UNROLLED(n, OPTIONS, OPTIONS) {
        const Broadcast *where = &task->p->options[n];
        state.options[n] =
            has(n) ? fetch_broadcast_bits(task->options[n], traits[n], where, i, lanes) : 0;
    }
    return state;
}

INLINE lvec centre_exactly(Tensor t, State state, int zero, idx i, int lanes) {
    return decode_exact(type_of(t.traits), fetch_bits(t, i, lanes)) -
           decode_exact(S32, state.options[zero]);
}

/* A tensor's values less its `zero` point. */
INLINE vec centre(Tensor t, State state, int zero, idx i, int lanes) {
    if (has(zero) && type_of(t.traits) == S32)
        return to_vec(centre_exactly(t, state, zero, i, lanes));
    vec x = fetch(t, i, lanes);
    return has(zero) ? x - decode(S32, state.options[zero]) : x;
}

INLINE vec scale_of(State state, int option) {
    return has(option) ? as_vec(state.options[option]) : 1.0f;
}

/* All but the last zero point. */
INLINE vec rescale(const Task *task, State state, idx i, int lanes) {
    vec src_scale = scale_of(state, SRC_SCALE);
    vec dst_scale = as_vec(state.options[DST_SCALE]), beta = task->p->beta;
    vec x = centre(task->src, state, SRC_ZERO, i, lanes);
    vec old = ACCUMULATES ? centre(task->dst, state, DST_ZERO, i, lanes) : 0.0f;
    /* A scale of 0 does not read its operand. */
    if (has(SRC_SCALE) && !is_integer(type_of(SRC)))
        x = src_scale == 0.0f ? 0.0f : x;
    vec total = has(SRC_SCALE) ? x * src_scale : x;
    total = ACCUMULATES ? fma(old, beta, total) : total;
    if (!ACCUMULATES && !(has(SRC_SCALE) && has(DST_SCALE)))
        return has(DST_SCALE) ? quotient(total, dst_scale) : total;

    /* Products that overflow are taken in a smaller unit. Before one underflows, x is divided. */
    ivec overflows = ~(fabs(total) < INFINITY) & (fabs(x) < INFINITY) & (fabs(old) < INFINITY);
    ivec underflows = ACCUMULATES ? 0 : (fabs(total) < FLT_MIN) & (fabs(dst_scale) < 1.0f);
    vec small = fma(old * ROOT_UNIT, beta * ROOT_UNIT, (x * ROOT_UNIT) * (src_scale * ROOT_UNIT));
    vec y = overflows ? small : underflows ? x : total;
    y = has(DST_SCALE) ? quotient(y, dst_scale) : y;
    return overflows ? y * (1 / ROOT_UNIT) * (1 / ROOT_UNIT) : underflows ? y * src_scale : y;
}

INLINE Result compute(const Task *task, State state, idx i, int lanes) {
    uvec zero = state.options[DST_ZERO];
    lvec y = 0;
    if (!EXACT || has(SRC_SCALE) || has(DST_SCALE)) {
        /* An int32's zero point is added in integers, but for the bit that decides a tie. */
        uvec rough = IN_INTEGERS ? zero & 1 : zero;
        vec x = rescale(task, state, i, lanes);
        x = has(DST_ZERO) ? x + decode(S32, rough) : x;
        if (!IN_INTEGERS)
            return x;
        y = round_to_exact(x) + decode_exact(S32, x == x ? zero - rough : 0);
    }
    if (EXACT) {
        vec scale = scale_of(state, SRC_SCALE);
        ivec is_whole = (scale == rint(scale)) & (fabs(scale) <= LARGEST_WHOLE_SCALE) &
                        (scale_of(state, DST_SCALE) == 1.0f);
        lvec total = centre_exactly(task->src, state, SRC_ZERO, i, lanes);
        total *= to_lvec(is_whole ? scale : 0.0f);
        if (ACCUMULATES) {
            lvec old = centre_exactly(task->dst, state, DST_ZERO, i, lanes);
            total += exact_product(old, long_of(task->p->whole_beta));
        }
        y = to_lvec(is_whole) ? total + decode_exact(S32, zero) : y;
    }
    return as_vec(encode_exact(type_of(DST), y));
}

INLINE void deliver(const Task *task, Result x, idx i, int lanes) {
    if (IN_INTEGERS)
        store_bits(task->dst, offset_of(task->dst, i), lanes, as_uvec(x));
    else
        put(task->dst, i, lanes, x);
}

#include <map_loop.h>

KERNEL reorder(Params p, global void *dst, const global void *src, const global void *src_scales,
               const global void *dst_scales, const global void *src_zero_points,
               const global void *dst_zero_points) {
    Task task = {
        &p,
        tensor(src, SRC, &p.src),
        tensor(dst, DST, &p.dst),
        {src_scales, dst_scales, src_zero_points, dst_zero_points},
    };
    map(&task, &p.sweep);
}
