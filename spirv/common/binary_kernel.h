/* dst = op(src0, src1), where each source may be broadcast. */
#pragma once

#include "map.h"
#ifdef EXACT
#include "exact_post_ops.h"
#else
#include "post_ops.h"
#endif

#define DST SPEC(16)
#define SRC0 SPEC(17)
#define SRC1 SPEC(18)
#define SRC2 SPEC(19)
/* Bit n is set if source n is the same all down a column. */
#define PREPARED SPEC(20)
/* One of binary.h's, or of these. */
#define ALGORITHM SPEC(21)

/* COPY, which has one source, is for EXACT alone. */
enum ExtendedBinary { SELECT = GE + 1, PRELU, COPY };

#define MAX_SOURCES 3

typedef struct {
    Sweep sweep;
    View dst;
    Broadcast srcs[MAX_SOURCES];
} Params;

typedef struct {
    const Params *p;
    Tensor dst;
    const global void *srcs[MAX_SOURCES];
    const PostOps *post_ops;
} Task;

#define BINARY_PARAMETERS                                                                          \
    Params p, global void *dst, const global void *src0, const global void *src1,                  \
        const global void *src2
#define BINARY_TASK(post_ops) {&p, tensor(dst, DST, &p.dst), {src0, src1, src2}, post_ops}

#ifdef EXACT
typedef ivec Number;
#define IS_COPY (ALGORITHM == COPY)

/* Only the sources of a SELECT can be floats. */
INLINE Number as_number(int n, int type, uvec bits) {
    if (is_integer(type))
        return decode_integers(type, bits);
    return n == 2 ? decode(type, bits) != 0.0f : round_to_integers(S32, decode(type, bits));
}
#else
typedef vec Number;
#define IS_COPY false
#define as_number(n, type, bits) decode(type, bits)
#endif

typedef struct {
    Number x[MAX_SOURCES];
} State;

INLINE Number load_source(const Task *task, int n, int traits, idx i, int lanes) {
    const Broadcast *where = &task->p->srcs[n];
    uvec bits = access_of(traits) == RUN
                    ? fetch_bits(tensor(task->srcs[n], traits, &where->view), i, lanes)
                    : fetch_broadcast_bits(task->srcs[n], traits, where, i, lanes);
    return as_number(n, type_of(traits), bits);
}

/* Fills in the sources whose bits are set in `wanted`. Intel's compiler would not unroll a loop. */
INLINE State load_sources(const Task *task, State state, int wanted, idx i, int lanes) {
    if (wanted & 1)
        state.x[0] = load_source(task, 0, SRC0, i, lanes);
    if (wanted & 2 && !IS_COPY)
        state.x[1] = load_source(task, 1, SRC1, i, lanes);
    if (wanted & 4 && ALGORITHM == SELECT)
        state.x[2] = load_source(task, 2, SRC2, i, lanes);
    return state;
}

INLINE State prepare(const Task *task, idx i, int lanes) {
    return load_sources(task, (State){{0, 0, 0}}, PREPARED, i, lanes);
}

#ifdef EXACT
typedef State Result;

INLINE Result compute(const Task *task, State state, idx i, int lanes) {
    return load_sources(task, state, ~PREPARED, i, lanes);
}

INLINE void deliver(const Task *task, Result at, idx i, int lanes) {
    lvec a = to_lvec(at.x[0]), b = to_lvec(at.x[1]);
    if (ALGORITHM == SELECT)
        a = to_lvec(at.x[2] != 0 ? at.x[0] : at.x[1]);
    else if (ALGORITHM != DIV && !IS_COPY)
        a = apply_exact_binary(1 << ALGORITHM, ALGORITHM, a, b, 1);
    uvec bits = finish_chain(task->post_ops, type_of(DST), i, lanes, a, b, ALGORITHM == DIV);
    store_bits(task->dst, offset_of(task->dst, i), lanes, bits);
}
#else
typedef vec Result;

INLINE Result compute(const Task *task, State state, idx i, int lanes) {
    State at = load_sources(task, state, ~PREPARED, i, lanes);
    if (ALGORITHM == SELECT)
        return at.x[2] != 0.0f ? at.x[0] : at.x[1];
    if (ALGORITHM == PRELU)
        return prelu(at.x[0], at.x[1]);
    return apply_binary(1 << ALGORITHM, ALGORITHM, at.x[0], at.x[1]);
}

INLINE void deliver(const Task *task, Result y, idx i, int lanes) {
#ifdef WITH_POST_OPS
    y = apply_post_ops(task->post_ops, i, lanes, y);
#endif
    put(task->dst, i, lanes, y);
}
#endif

#include <map_loop.h>
