/* A chain of post-ops, applied just before a store. The chain is a table in device memory, and
 * constants say which operations occur in it, so only those are compiled. */
#pragma once

#include "binary.h"
#include "exact.h"

#define POST_COUNT SPEC(4)
/* Bit masks of the algorithms and of the kinds of post-op in the chain. */
#define POST_ELTWISE SPEC(5)
#define POST_BINARY SPEC(6)
#define POST_KINDS SPEC(7)

#define MAX_POST_OPS 32

enum PostOpKind { ELTWISE_KIND, BINARY_KIND, SUM_KIND };
/* A further bit of POST_KINDS: a sum takes a zero point from an int32. */
#define CENTRES_INTEGERS_SHIFT (SUM_KIND + 1)
#define CENTRES_INTEGERS (POST_KINDS >> CENTRES_INTEGERS_SHIFT)

/* A sum's operand is dst itself. */
typedef struct {
    idx kind, algorithm, type, terms;
    float alpha, beta;
    View view;
    Int64 whole_alpha, whole_beta;
} PostOp;

typedef struct {
    const global PostOp *table;
    const global uchar *operands[MAX_POST_OPS];
#ifdef LOADED_OPERANDS
    /* A loop may have loaded the lanes of the only operand. */
    bool is_loaded;
    int loaded_type;
    uvec loaded;
#endif
} PostOps;

/* A kernel's last parameters, and the PostOps that they make. */
_Static_assert(MAX_POST_OPS == 32, "EACH_OF_32 lists the operands");
#define POST_OPERAND_PARAMETER(n) , const global uchar *post_operand_##n
#define POST_OPERAND(n) post_operand_##n,
#define POST_OP_PARAMETERS const global PostOp *post_table EACH_OF_32(POST_OPERAND_PARAMETER)
#define POST_OPS                                                                                   \
    {                                                                                              \
        post_table, {                                                                              \
            EACH_OF_32(POST_OPERAND)                                                               \
        }                                                                                          \
    }

INLINE idx locate_operand(const global PostOp *op, idx i) {
    idx offset = i * op->view.step;
    for (int t = 0; t < op->terms; t++)
        offset += divide(i, op->view.terms[t].by) * op->view.terms[t].scale;
    return offset;
}

INLINE uvec load_operand(const PostOps *chain, int n, idx i, int lanes) {
#ifdef LOADED_OPERANDS
    if (chain->is_loaded)
        return chain->loaded;
#endif
    const global PostOp *op = chain->table + n;
    const global uchar *data = chain->operands[0];
    UNROLLED(k, MAX_POST_OPS, POST_COUNT)
        data = k == n ? chain->operands[k] : data;

    int size = size_of(op->type);
    Divisor finest = op->view.terms[0].by;
    uvec bits = 0;
    if (op->terms == 0 || divide(i, finest) == divide(i + lanes - 1, finest)) {
        bits = read_evenly(size, data + (size_t)locate_operand(op, i) * size, op->view.step, lanes);
    } else {
        for (int lane = 0; lane < lanes; lane++) {
            uvec element = read_element(size, data + (size_t)locate_operand(op, i + lane) * size);
            bits = LANE_IDS == lane ? element : bits;
        }
    }
    return bits;
}

/* The lanes stand at the flat indices from `i` on, in the space of the operands' views. */
INLINE vec apply_post_ops_from(int first, const PostOps *chain, idx i, int lanes, vec values) {
    for (int n = first; n < POST_COUNT; n++) {
        const global PostOp *op = chain->table + n;
        if (picks(POST_KINDS, op->kind, ELTWISE_KIND)) {
            values = apply_eltwise(POST_ELTWISE, op->algorithm, values, op->alpha, op->beta);
            continue;
        }
        uvec bits = load_operand(chain, n, i, lanes);
#ifdef LOADED_OPERANDS
        vec operand = decode(chain->is_loaded ? chain->loaded_type : op->type, bits);
#else
        vec operand = decode(op->type, bits);
#endif
        if (picks(POST_KINDS, op->kind, SUM_KIND)) {
            operand = CENTRES_INTEGERS ? to_vec(decode_exact(S32, bits) - long_of(op->whole_beta))
                                       : operand - op->beta;
            values = fma(operand, (vec)op->alpha, values);
        } else {
            values = apply_binary(POST_BINARY, op->algorithm, values, operand);
        }
    }
    return values;
}

INLINE vec apply_post_ops(const PostOps *chain, idx i, int lanes, vec values) {
    return apply_post_ops_from(0, chain, i, lanes, values);
}
