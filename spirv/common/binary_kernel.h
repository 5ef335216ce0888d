/* dst = op(src0, src1), where each source may be broadcast. */
#pragma once

#include "map.h"
#include "post_ops.h"

#define DST SPEC(16)
#define SRC0 SPEC(17)
#define SRC1 SPEC(18)
#define SRC2 SPEC(19)
/* Bit n is set if source n is the same all down a column. */
#define PREPARED SPEC(20)
/* One of binary.h's, or of these. */
#define ALGORITHM SPEC(21)

enum { SELECT = GE + 1, PRELU };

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

typedef struct {
    vec x[MAX_SOURCES];
} State;

typedef vec Result;

INLINE vec load_source(const Task *task, int n, int form, idx i, int lanes) {
    const Broadcast *where = &task->p->srcs[n];
    if (access_of(form) == RUN)
        return fetch(tensor(task->srcs[n], form, &where->view), i, lanes);
    return fetch_broadcast(task->srcs[n], form, where, i, lanes);
}

/* Fills in the sources whose bits are set in `wanted`. Intel's compiler would not unroll a loop. */
INLINE State load_sources(const Task *task, State state, int wanted, idx i, int lanes) {
    if (wanted & 1)
        state.x[0] = load_source(task, 0, SRC0, i, lanes);
    if (wanted & 2)
        state.x[1] = load_source(task, 1, SRC1, i, lanes);
    if (wanted & 4 && ALGORITHM == SELECT)
        state.x[2] = load_source(task, 2, SRC2, i, lanes);
    return state;
}

INLINE State prepare(const Task *task, idx i, int lanes) {
    return load_sources(task, (State){{0.0f, 0.0f, 0.0f}}, PREPARED, i, lanes);
}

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

#include <map_loop.h>
