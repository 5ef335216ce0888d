/* Reductions and global pooling of integers, where float32 could not hold every step. */
#define FIELDS 2
#define CAN_SKEW
#include "common/exact_post_ops.h"
#include "common/reduce.h"

#define DST SPEC(16)
/* ADD, MUL, MAX or MIN. */
#define OPERATION SPEC(17)
#define TAKES_MEAN SPEC(18)
/* Set to the type of a workspace, which gets the place of each first maximum. */
#define WORKSPACE_TYPE SPEC(19)

#define IS_EXTREME (OPERATION == MAX || OPERATION == MIN)

/* The bits of a 64-bit number's halves. An extreme is the high one, and its place the low one. */
#define HIGH(acc) as_ivec((acc).field[0])
#define LOW(acc) as_uvec((acc).field[1])

typedef struct {
    Reduction shape;
    View dst;
    Int64 count;
} Params;

typedef struct {
    const Params *p;
    Tensor dst, workspace;
    const global void *src;
    const PostOps *post_ops;
} Task;

INLINE Acc of_halves(ivec high, uvec low) {
    return (Acc){{as_vec(high), as_vec(low)}};
}

INLINE lvec joined(Acc acc) {
    return to_lvec(HIGH(acc)) << 32 | to_lvec(LOW(acc));
}

INLINE Acc identity(void) {
    if (IS_EXTREME)
        return of_halves(OPERATION == MAX ? INT_MIN : INT_MAX, INT_MAX);
    return of_halves(0, OPERATION == MUL);
}

INLINE Acc merge(Acc a, Acc b) {
    if (OPERATION == ADD) {
        uvec low = LOW(a) + LOW(b);
        return of_halves(HIGH(a) + HIGH(b) - (low < LOW(a)), low);
    }
    if (OPERATION == MUL) {
        lvec product = exact_product(joined(a), joined(b));
        return of_halves(to_ivec(product >> 32), as_uvec(to_ivec(product)));
    }
    ivec wins = OPERATION == MAX ? HIGH(b) > HIGH(a) : HIGH(b) < HIGH(a);
    if (WORKSPACE_TYPE)
        wins |= (HIGH(b) == HIGH(a)) & (LOW(b) < LOW(a));
    return of_halves(wins ? HIGH(b) : HIGH(a), wins ? LOW(b) : LOW(a));
}

INLINE Acc accumulate(const Task *task, Acc acc, Place place) {
    Tensor src = source(place.shape, task->src);
    look_ahead(src, place.offset);
    ivec x = decode_integers(type_of(src.traits), load_bits(src, place.offset, place.lanes));
    Acc one = IS_EXTREME ? of_halves(x, as_uvec(place.position)) : of_halves(x >> 31, as_uvec(x));
    Acc none = identity();
    return merge(
        acc, of_halves(place.valid ? HIGH(one) : HIGH(none), place.valid ? LOW(one) : LOW(none)));
}

INLINE void finish(const Task *task, Acc acc, vec unit, idx k, int lanes) {
    idx offset = offset_of(task->dst, k);
    lvec y = IS_EXTREME ? to_lvec(HIGH(acc)) : joined(acc), count = long_of(task->p->count);
    uvec bits = finish_chain(task->post_ops, type_of(DST), k, lanes, y, count, TAKES_MEAN);
    store_bits(task->dst, offset, lanes, bits);
    if (WORKSPACE_TYPE)
        store_bits(task->workspace, offset, lanes,
                   encode_integers(WORKSPACE_TYPE, as_ivec(LOW(acc))));
}

#include <reduce_loop.h>

KERNEL reduction_exact(Params p, global float *partials, const global float *restrict merged,
                       global void *dst, global void *workspace, const global void *restrict src,
                       POST_OP_PARAMETERS) {
    PostOps post_ops = POST_OPS;
    Tensor result = tensor(dst, DST, &p.dst);
    Task task = {&p, result, alike(result, workspace, WORKSPACE_TYPE), src, &post_ops};
    REDUCE(&task, ((Stage){&p.shape, merged, partials}));
}
