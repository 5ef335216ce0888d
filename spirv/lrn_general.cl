/* LRN with a window of any size over up to three axes. The backward pass takes two launches: one
 * leaves the terms t in a temporary tensor, and the other sums them. */
#define STATELESS
#define MAX_ROWS_IN_FLIGHT 1
#include "common/lrn.h"
#include "common/map.h"

#define PASS SPEC(20)
#define TERMS SPEC(21)

enum { FORWARD_PASS, TERMS_PASS, GRADIENT_PASS };

/* The lanes of a vector share their coordinates on the window's axes. */
typedef struct {
    Sweep sweep;
    View data, terms;
    struct {
        Axis pitch, axis;
    } window[3];
    Response response;
} Params;

typedef struct {
    const Params *p;
    Tensor dst, src, diff_dst, terms;
} Task;

typedef vec Result;

/* The sum of the values, or of their squares, from `before` back to `after` on around index i. */
INLINE vec window_sum(const Params *p, Tensor t, idx i, int lanes, int before, int after,
                      bool squared) {
    int first[3], last[3];
    UNROLLED(n, 3, 3) {
        idx outer = divide(i, p->window[n].pitch.by);
        idx coordinate = split_off(&outer, p->window[n].axis);
        first[n] = -min((idx)before, coordinate);
        last[n] = min((idx)after, p->window[n].axis.extent - 1 - coordinate);
    }
    vec sum = 0.0f;
    for (int a = first[0]; a <= last[0]; a++) {
        for (int b = first[1]; b <= last[1]; b++) {
            idx row = i + a * p->window[0].pitch.extent + b * p->window[1].pitch.extent;
            for (int c = first[2]; c <= last[2]; c++) {
                vec x = load(t, offset_of(t, row + c * p->window[2].pitch.extent), lanes);
                sum += squared ? x * x : x;
            }
        }
    }
    return sum;
}

INLINE Result compute(const Task *task, State state, idx i, int lanes) {
    const Params *p = task->p;
    vec x = fetch(task->src, i, lanes);
    vec squares = window_sum(p, task->src, i, lanes, BEFORE, AFTER, true);
    if (PASS == FORWARD_PASS)
        return x * damping(&p->response, squares).factor;
    Terms terms = backward_terms(&p->response, squares, x, fetch(task->diff_dst, i, lanes));
    if (PASS == TERMS_PASS)
        return terms.t;
    return gradient(&p->response, x, terms.g,
                    window_sum(p, task->terms, i, lanes, AFTER, BEFORE, false));
}

INLINE void deliver(const Task *task, Result result, idx i, int lanes) {
    if (PASS == TERMS_PASS)
        put(task->terms, i, lanes, result);
    else
        put(task->dst, i, lanes, result);
}

#include <map_loop.h>

KERNEL lrn_general(Params p, global void *dst, global float *terms, const global void *src,
                   const global void *diff_dst) {
    Task task = {&p, tensor(dst, DATA, &p.data), tensor(src, DATA, &p.data),
                 tensor(diff_dst, DATA, &p.data), tensor(terms, TERMS, &p.terms)};
    map(&task, &p.sweep);
}
