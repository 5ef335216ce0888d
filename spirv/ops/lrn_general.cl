/* LRN with any options, and a window of any size over up to three axes. The backward pass takes two
 * launches: one leaves the terms t in two temporary tensors, and the other sums them. */
#define STATELESS
#define MAX_ROWS_IN_FLIGHT 1
#include "common/lrn_unbounded.h"
#include "common/map.h"

#define PASS SPEC(20)
#define TERMS SPEC(21)

enum Pass { FORWARD_PASS, TERMS_PASS, GRADIENT_PASS };

/* The lanes of a vector share their coordinates on the window's axes. */
typedef struct {
    Sweep sweep;
    View data, terms;
    struct {
        Axis pitch, axis;
    } window[WINDOW_AXES];
    Response response;
} Params;

typedef struct {
    const Params *p;
    Tensor dst, src, diff_dst, mantissas, exponents;
} Task;

/* The terms, or else the outputs as mantissas. */
typedef Unbounded Result;

INLINE Window window_at(const Params *p, idx i, int lanes, int before, int after) {
    Window w = {.center = i, .lanes = lanes};
    UNROLLED(n, WINDOW_AXES, WINDOW_AXES) {
        idx outer = divide(i, p->window[n].pitch.by);
        idx coordinate = split_off(&outer, p->window[n].axis);
        w.pitches[n] = p->window[n].pitch.extent;
        w.first[n] = -min((idx)before, coordinate);
        w.last[n] = min((idx)after, p->window[n].axis.extent - 1 - coordinate);
    }
    return w;
}

INLINE ivec exponents_at(const Task *task, Window w, idx i) {
    return as_ivec(load_bits(task->exponents, offset_of(task->exponents, i), w.lanes));
}

INLINE Unbounded term_at(const Task *task, Window w, idx i) {
    return unbounded(load_in(w, task->mantissas, i), exponents_at(task, w, i));
}

INLINE Unbounded sum_of_terms(const Task *task, Window w) {
    ivec largest = NO_EXPONENT;
    EACH_IN_WINDOW(i, w)
    largest = max(largest, term_at(task, w, i).exponent);
    LongSum sum = {0};
    EACH_IN_WINDOW(i, w)
    add_to_sum(&sum, relative_to(term_at(task, w, i), largest));
    return unbounded(total_of(sum), largest);
}

INLINE Result compute_unbounded(const Task *task, Window w, vec squares) {
    const Params *p = task->p;
    Unbounded x = central(w, task->src);
    Damped g = damped(&p->response, w, task->src, task->diff_dst, squares);
    if (PASS == FORWARD_PASS)
        return (Result){bounded(g.value)};
    if (PASS == TERMS_PASS)
        return term_of(g, x);
    Unbounded t_sum = sum_of_terms(task, window_at(p, w.center, w.lanes, AFTER, BEFORE));
    return (Result){unbounded_gradient(&p->response, x, g.value, t_sum)};
}

/* Plain floats come first. Their terms have the exponent 0. */
INLINE Result compute(const Task *task, State state, idx i, int lanes) {
    const Params *p = task->p;
    Window w = window_at(p, i, lanes, BEFORE, AFTER);
    vec x = fetch(task->src, i, lanes), squares = scaled_squares(w, task->src, 1.0f);
    vec diff_dst = PASS == FORWARD_PASS ? x : fetch(task->diff_dst, i, lanes);
    Terms terms = backward_terms(&p->response, squares, x, diff_dst);
    ivec is_plain = (squares <= p->response.limit) & (fabs(terms.g) <= PLAIN_GRADIENT);
    vec result = PASS == FORWARD_PASS ? terms.g : terms.t;
    if (PASS == GRADIENT_PASS) {
        Window mirrored = window_at(p, i, lanes, AFTER, BEFORE);
        LongSum sum = {0};
        EACH_IN_WINDOW(j, mirrored) {
            add_to_sum(&sum, load_in(mirrored, task->mantissas, j));
            is_plain &= exponents_at(task, mirrored, j) == 0;
        }
        result = gradient(&p->response, x, terms.g, total_of(sum));
    }
    if (RARELY(any_lane(~is_plain, lanes)))
        return compute_unbounded(task, w, squares);
    return (Result){result, 0};
}

INLINE void deliver(const Task *task, Result result, idx i, int lanes) {
    if (PASS != TERMS_PASS) {
        put(task->dst, i, lanes, result.mantissa);
        return;
    }
    put(task->mantissas, i, lanes, result.mantissa);
    store_bits(task->exponents, offset_of(task->exponents, i), lanes, as_uvec(result.exponent));
}

#include <map_loop.h>

KERNEL lrn_general(Params p, global void *dst, global float *mantissas, global int *exponents,
                   const global void *src, const global void *diff_dst) {
    Task task = {&p,
                 tensor(dst, DATA, &p.data),
                 tensor(src, DATA, &p.data),
                 tensor(PASS == FORWARD_PASS ? src : diff_dst, DATA, &p.data),
                 tensor(mantissas, TERMS, &p.terms),
                 tensor(exponents, TERMS, &p.terms)};
    map(&task, &p.sweep);
}
