/* dst = the sum of scale * src over up to MAX_SOURCES tensors; with none, dst = scales[0].
 *
 * A part of a longer sum CARRIES: it is dst + carry * worth, which loses no range or integer. */
#define STATELESS
#define MAX_ROWS_IN_FLIGHT 2
#include "common/exact.h"
#include "common/map.h"

#define MAX_SOURCES 8
_Static_assert(MAX_SOURCES == 8, "the constants and the parameters list the sources");

#define SOURCES SPEC(16)
#define DST SPEC(17)
#define SRC0 SPEC(18)
#define SRC1 SPEC(19)
#define SRC2 SPEC(20)
#define SRC3 SPEC(21)
#define SRC4 SPEC(22)
#define SRC5 SPEC(23)
#define SRC6 SPEC(24)
#define SRC7 SPEC(25)
/* Set when a sum may overflow on its way to a result that fits. */
#define MAY_RETURN SPEC(26)
/* 0 for floats. For integers, 1 + the bits after the point in their whole scales. */
#define EXACT SPEC(27)
#define CARRIES SPEC(28)

#define CARRY_BITS 31

typedef struct {
    Sweep sweep;
    View dst, srcs[MAX_SOURCES];
    float scales[MAX_SOURCES];
    float small_scales[MAX_SOURCES], worth, rest; /* each scale over worth * rest */
    Int64 whole_scales[MAX_SOURCES];
} Params;

typedef struct {
    const Params *p;
    Tensor dst, carry, srcs[MAX_SOURCES];
} Task;

/* The sum, and the same by the small scales; or else the halves of a 64-bit sum. */
typedef struct {
    vec first, second;
} Result;

INLINE Result sum_exactly(const Task *task, idx i, int lanes) {
    VECTOR(ulong) wrapped = 0;
    vec rough = 0.0f;
    UNROLLED(n, MAX_SOURCES, SOURCES) {
        lvec x = decode_exact(type_of(task->srcs[n].traits), fetch_bits(task->srcs[n], i, lanes));
        wrapped += VECTOR(as_ulong)(x) * (ulong)long_of(task->p->whole_scales[n]);
        rough = fma(to_vec(x), (vec)task->p->scales[n], rough);
    }
    lvec total = VECTOR(as_long)(wrapped);
    /* A total that is roughly in range is right, however often it wrapped around. */
    rough *= as_float((126 + EXACT) << 23);
    if (MAY_RETURN)
        total = to_lvec(fabs(rough) < 0x1p61f) ? total : round_to_exact(rough);
    return (Result){as_vec(to_ivec(total) & INT_MAX), as_vec(to_ivec(total >> CARRY_BITS))};
}

INLINE Result compute(const Task *task, State state, idx i, int lanes) {
    if (EXACT)
        return sum_exactly(task, i, lanes);
    const Params *p = task->p;
    vec total = p->scales[0], small = 0.0f;
    UNROLLED(n, MAX_SOURCES, SOURCES) {
        vec x = fetch(task->srcs[n], i, lanes);
        total = n == 0 ? x * total : fma(x, (vec)p->scales[n], total);
        small = MAY_RETURN ? fma(x, (vec)p->small_scales[n], small) : 0.0f;
    }
    return (Result){total, small};
}

INLINE void deliver(const Task *task, Result sum, idx i, int lanes) {
    idx offset = offset_of(task->dst, i);
    if (!EXACT) {
        ivec overflows = MAY_RETURN ? ~(fabs(sum.first) < INFINITY) : 0;
        vec part = sum.second * task->p->rest;
        store(task->dst, offset, lanes,
              overflows ? (CARRIES ? 0.0f : part * task->p->worth) : sum.first);
        if (CARRIES)
            store(task->carry, offset, lanes, overflows ? part : 0.0f);
    } else if (CARRIES) {
        store_bits(task->dst, offset, lanes, as_uvec(sum.first));
        store_bits(task->carry, offset, lanes, as_uvec(sum.second));
    } else {
        int bits = EXACT - 1;
        lvec total = to_lvec(as_ivec(sum.second)) << CARRY_BITS | to_lvec(as_ivec(sum.first));
        if (!is_integer(type_of(DST)))
            store(task->dst, offset, lanes,
                  to_floats_for(type_of(DST), total) * as_float((127 - bits) << 23));
        else
            store_exact(task->dst, offset, lanes, bits ? rounded_shift(total, bits) : total);
    }
}

#include <map_loop.h>

KERNEL sum(Params p, global void *dst, global void *carry, const global void *src0,
           const global void *src1, const global void *src2, const global void *src3,
           const global void *src4, const global void *src5, const global void *src6,
           const global void *src7) {
#define SOURCE(n) tensor(src##n, SRC##n, &p.srcs[n])
    Task task = {
        &p,
        tensor(dst, DST, &p.dst),
        tensor(carry, DST, &p.dst),
        {SOURCE(0), SOURCE(1), SOURCE(2), SOURCE(3), SOURCE(4), SOURCE(5), SOURCE(6), SOURCE(7)},
    };
    map(&task, &p.sweep);
}
