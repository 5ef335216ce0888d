/* Post-ops on an integer result. The first EXACT_COUNT of them are worked out in integers, and any
 * others in float32. A kernel stores what `exact_result` or `exact_quotient` gives it. */
#pragma once

#include "exact.h"
#include "post_ops.h"

#define EXACT_COUNT SPEC(32)

INLINE lvec apply_exact_binary(int possible, int algorithm, lvec a, lvec b) {
#define IS(wanted) picks(possible, algorithm, wanted)
    if (IS(ADD))
        return exact_sum(a, b);
    if (IS(SUB))
        return exact_sum(a, -b);
    if (IS(MUL))
        return exact_product(a, b);
    if (IS(DIV))
        return rounded_quotient(a, b);
    if (IS(MAX))
        return a > b ? a : b;
    if (IS(MIN))
        return a < b ? a : b;
    return -COMPARE(a, b);
}

INLINE lvec apply_exact_eltwise(int possible, const global PostOp *op, lvec x) {
    int algorithm = op->algorithm;
    long alpha = whole(op->whole_alpha), beta = whole(op->whole_beta);
    if (IS(RELU) && op->alpha != rint(op->alpha))
        return x < 0 ? round_to_exact(to_vec(x) * op->alpha) : x;
    if (IS(RELU))
        return x < 0 ? (alpha ? exact_product(x, alpha) : 0) : x;
    if (IS(LINEAR))
        return exact_sum(exact_product(x, alpha), beta);
    if (IS(CLIP) || IS(CLIP_V2))
        return clip_exact(x, alpha, beta);
    if (IS(ABS))
        return x < 0 ? -x : x;
    if (IS(SQUARE))
        return exact_product(x, x);
    if (IS(POW)) {
        lvec power = alpha;
        for (; beta; beta >>= 1, x = exact_product(x, x))
            power = beta & 1 ? exact_product(power, x) : power;
        return power;
    }
    return x;
#undef IS
}

INLINE lvec apply_exact_post_ops(const PostOps *chain, idx i, int lanes, lvec values) {
    for (int n = 0; n < EXACT_COUNT; n++) {
        const global PostOp *op = chain->table + n;
        if (picks(POST_KINDS, op->kind, ELTWISE_KIND)) {
            values = apply_exact_eltwise(POST_ELTWISE, op, values);
            continue;
        }
        lvec operand = decode_exact(op->type, load_operand(chain, n, i, lanes));
        if (picks(POST_KINDS, op->kind, SUM_KIND))
            values = exact_sum(values, (operand - whole(op->whole_beta)) * whole(op->whole_alpha));
        else
            values = apply_exact_binary(POST_BINARY, op->algorithm, values, operand);
    }
    return values;
}

/* The bits to store as `type` for `values`, or for a / b where that is no integer. */
INLINE uvec finish_chain(const PostOps *chain, int type, idx i, int lanes, lvec a, lvec b,
                         bool divides) {
    bool is_whole = EXACT_COUNT == POST_COUNT && is_integer(type);
    if (divides && is_whole)
        a = rounded_quotient(a, b);
    a = apply_exact_post_ops(chain, i, lanes, a);
    if (is_whole)
        return encode_exact(type, a);
    vec y = divides ? quotient(to_vec(a), to_vec(b)) : to_vec(a);
    return encode(type, apply_post_ops_from(EXACT_COUNT, chain, i, lanes, y));
}

INLINE uvec exact_result(const PostOps *chain, int type, idx i, int lanes, lvec values) {
    return finish_chain(chain, type, i, lanes, values, 1, false);
}

/* The chain must be bound to an Integer that `is_quotient`. */
INLINE uvec exact_quotient(const PostOps *chain, int type, idx i, int lanes, lvec a, lvec b) {
    return finish_chain(chain, type, i, lanes, a, b, true);
}
