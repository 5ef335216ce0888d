/* Post-ops on an integer result. The first EXACT_COUNT of them are worked out in integers, and any
 * others in float32. A quotient goes through them as its numerator, in which a `unit` stands for 1.
 */
#pragma once

#include "exact.h"
#include "post_ops.h"

#define EXACT_COUNT SPEC(32)

INLINE lvec apply_exact_binary(int possible, int algorithm, lvec a, lvec b, lvec unit) {
#define IS(wanted) picks(possible, algorithm, wanted)
    if (IS(MUL))
        return exact_product(a, b);
    b *= unit;
    if (IS(ADD))
        return exact_sum(a, b);
    if (IS(SUB))
        return exact_sum(a, -b);
    if (IS(DIV))
        return exact_product(rounded_quotient(a, b), unit);
    if (IS(MAX))
        return a > b ? a : b;
    if (IS(MIN))
        return a < b ? a : b;
    return COMPARE(a, b) & unit;
}

INLINE lvec apply_exact_eltwise(int possible, const global PostOp *op, lvec x, lvec unit) {
    int algorithm = op->algorithm;
    long alpha = long_of(op->whole_alpha), beta = long_of(op->whole_beta);
    if (IS(RELU) && op->alpha != rint(op->alpha))
        return x < 0 ? round_to_exact(to_vec(x) * op->alpha) : x;
    if (IS(RELU))
        return x < 0 ? (alpha ? exact_product(x, alpha) : 0) : x;
    if (IS(LINEAR))
        return exact_sum(exact_product(x, alpha), beta * unit);
    if (IS(CLIP) || IS(CLIP_V2))
        return clip_exact(x, exact_product(alpha, unit), exact_product(beta, unit));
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
    return rounded_quotient(x, unit) * unit;
#undef IS
}

INLINE lvec apply_exact_post_ops(const PostOps *chain, idx i, int lanes, lvec values, lvec unit) {
    for (int n = 0; n < EXACT_COUNT; n++) {
        const global PostOp *op = chain->table + n;
        if (picks(POST_KINDS, op->kind, ELTWISE_KIND)) {
            values = apply_exact_eltwise(POST_ELTWISE, op, values, unit);
            continue;
        }
        lvec operand = decode_exact(op->type, load_operand(chain, n, i, lanes));
        if (picks(POST_KINDS, op->kind, SUM_KIND)) {
            operand = (operand - long_of(op->whole_beta)) * long_of(op->whole_alpha);
            values = exact_sum(values, operand * unit);
        } else {
            values = apply_exact_binary(POST_BINARY, op->algorithm, values, operand, unit);
        }
    }
    return values;
}

/* The bits to store as `type` for a, or if it `divides` for a / b. */
INLINE uvec finish_chain(const PostOps *chain, int type, idx i, int lanes, lvec a, lvec b,
                         bool divides) {
    lvec unit = divides ? (b < 0 ? -b : b == 0 ? (lvec)1 : b) : (lvec)1;
    lvec y = apply_exact_post_ops(chain, i, lanes, divides ? (b < 0 ? -a : a) : a, unit);
    uvec bits;
    if (EXACT_COUNT == POST_COUNT && (is_integer(type) || !divides)) {
        bits = encode_exact(type, divides ? rounded_quotient(y, unit) : y);
    } else {
        vec rough = divides ? quotient(to_vec(y), to_vec(unit)) : to_vec(y);
        bits = encode(type, apply_post_ops_from(EXACT_COUNT, chain, i, lanes, rough));
    }
    /* A division by 0 gives an infinity or NaN, which only floats can carry on. */
    ivec is_void = to_ivec(b == 0);
    if (divides && RARELY(any_lane(is_void, lanes)))
        return is_void ? encode(type, apply_post_ops(chain, i, lanes, to_vec(a) * INFINITY)) : bits;
    return bits;
}
