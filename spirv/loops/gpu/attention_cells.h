/* How a GPU's work-items hold attention's scores and sums. Each has OWN lines, which it shares with
 * others, and of each line some quads: four cells of scores, or four columns of sums.
 *
 * A unit defines these before it includes this:
 *
 *   OWN, MAX_OWN, MAX_QUADS, MAX_SUM_QUADS
 *   SHARERS                                 the work-items that share a line, a power of two */
#pragma once

#include "attention_lines.h"
#if __CUDA_ARCH__ >= 800
#include "arch/sm80/pairs.h"
#endif

/* The streamed lines of one step, a power of two. */
#define STEP SPEC(2)
/* The quads that a work-item has of each result. A launch leaves out a result that has none. */
#define D_QUADS SPEC(9)
#define E_QUADS SPEC(12)
#define STAGES SPEC(11)

#define QUAD 4
#define QUAD_IDS ((int4)(0, 1, 2, 3))
#define QUADS (STEP >> log2_of(QUAD * SHARERS))
/* The type of a matrix unit's operands, in a form that rules out the others. */
#define HALF_TYPE (DATA_TYPE == F16 ? F16 : BF16)

#define EACH_OWN(i) UNROLLED(i, MAX_OWN, OWN)
#define EACH_CELL(i, q)                                                                            \
    UNROLLED(q, MAX_QUADS, QUADS)                                                                  \
    EACH_OWN(i)

typedef struct {
    float4 x[MAX_OWN][MAX_QUADS];
} Cells;

typedef struct {
    float4 x[MAX_OWN][MAX_SUM_QUADS];
} Sums;

INLINE uint2 round_quad(float4 x) {
#if __CUDA_ARCH__ >= 800
    return (uint2)(pack_pair(HALF_TYPE, x.s0, x.s1), pack_pair(HALF_TYPE, x.s2, x.s3));
#else
    uvec bits = encode(HALF_TYPE, (vec)(x, x));
    return bits.s02 >> 16 | (bits.s13 & 0xffff0000);
#endif
}
