/* diff_weights sums src * diff_dst where src is not positive. The same pass writes diff_src. */
#define FIELDS 3
#define SAVED_FIELDS 1
#define CUSTOM_BEGIN
#define CUSTOM_SETTLE
#define CAN_RESCALE
#include "common/broadcast.h"
#include "common/reduce.h"

#define WEIGHTS SPEC(16)
#define DIFF_WEIGHTS SPEC(17)

/* Two levels keep the chains of additions short. */
#define TOTAL field[0]
#define RECENT field[1]
#define WEIGHT field[2]

typedef struct {
    Reduction shape;
    Broadcast weights;
    View diff_weights;
} Params;

typedef struct {
    const Params *p;
    Tensor diff_weights;
    global void *diff_src;
    const global void *src, *diff_dst, *weights;
} Task;

INLINE Acc identity(void) {
    return (Acc){{0.0f, 0.0f, 0.0f}};
}

INLINE Acc begin(const Task *task, idx k, int lanes, Place place) {
    vec weight = fetch_broadcast(task->weights, WEIGHTS, &task->p->weights, k, lanes);
    return (Acc){{0.0f, 0.0f, ALONG_RUNS ? weight.s0 : weight}};
}

INLINE Acc accumulate(const Task *task, Acc acc, Place place) {
    vec x = read_place(place, task->src), g = read_place(place, task->diff_dst);
    write_place(place, task->diff_src, x > 0.0f ? g : g * acc.WEIGHT);
    /* The larger factor takes the unit, so that the other cannot vanish beside an infinity. */
    vec term = fabs(x) > fabs(g) ? (x * place.unit) * g : x * (g * place.unit);
    term = x > 0.0f ? 0.0f : term;
    acc.RECENT = place.valid ? acc.RECENT + term : acc.RECENT;
    return acc;
}

INLINE Acc settle(Acc acc) {
    return (Acc){{acc.TOTAL + acc.RECENT, 0.0f, acc.WEIGHT}};
}

INLINE Acc merge(Acc a, Acc b) {
    return (Acc){{a.TOTAL + b.TOTAL, 0.0f, 0.0f}};
}

INLINE vec unit_for(const Task *task, Acc acc) {
    return unit_of_sum(acc.TOTAL);
}

INLINE Acc rescaled(Acc acc, vec factor) {
    return (Acc){{acc.TOTAL * factor, 0.0f, 0.0f}};
}

INLINE void finish(const Task *task, Acc acc, vec unit, idx k, int lanes) {
    put(task->diff_weights, k, lanes, acc.TOTAL * worth_of(unit));
}

#include <reduce_loop.h>

KERNEL prelu_backward(Params p, global float *partials, const global float *restrict merged,
                      global void *diff_weights, global void *restrict diff_src,
                      const global void *restrict src, const global void *restrict diff_dst,
                      const global void *restrict weights) {
    Task task = {
        &p, tensor(diff_weights, DIFF_WEIGHTS, &p.diff_weights), diff_src, src, diff_dst, weights,
    };
    REDUCE(&task, ((Stage){&p.shape, merged, partials}));
}
