/* Sums, extremes and the usual norms, and global pooling that needs no workspace. */
#define FIELDS 2
#define SAVED_FIELDS 1
#define CUSTOM_SETTLE
#define CAN_SKEW
#define CAN_RESCALE
#include "common/post_ops.h"
#include "common/reduce.h"

#define DST SPEC(16)
/* ADD, MAX or MIN. */
#define OPERATION SPEC(17)
#define POWER SPEC(18)
#define EPS_RULE SPEC(19)
/* A square root. */
#define TAKES_ROOT SPEC(20)
#define TAKES_MEAN SPEC(21)

/* Two levels keep the chains of additions short. */
#define TOTAL field[0]
#define RECENT field[1]

enum Power { NO_POWER, POWER_ONE, POWER_TWO, POWER_ANY };
enum EpsRule { NO_EPS, EPS_ADDED, EPS_AS_FLOOR };

typedef struct {
    Reduction shape;
    View dst;
    float count, p, eps;
} Params;

typedef struct {
    const Params *p;
    Tensor dst;
    const global void *src;
    const PostOps *post_ops;
} Task;

INLINE vec neutral(void) {
    float limit = OPERATION == MAX ? -INFINITY : INFINITY;
    return OPERATION == ADD ? 0.0f : limit;
}

INLINE vec operate(vec a, vec b) {
    if (OPERATION == ADD)
        return a + b;
    return OPERATION == MAX ? max_or_nan(a, b) : min_or_nan(a, b);
}

INLINE Acc identity(void) {
    return (Acc){{neutral(), neutral()}};
}

INLINE Acc merge(Acc a, Acc b) {
    return (Acc){{operate(a.TOTAL, b.TOTAL), neutral()}};
}

INLINE Acc settle(Acc acc) {
    return (Acc){{operate(acc.TOTAL, acc.RECENT), neutral()}};
}

INLINE vec power(vec x, float p) {
    return POWER == POWER_TWO ? x * x : POWER == POWER_ONE ? fabs(x) : raised(fabs(x), (vec)p);
}

INLINE Acc accumulate(const Task *task, Acc acc, Place place) {
    vec x = read_place(place, task->src) * place.unit;
    if (POWER)
        x = power(x, task->p->p);
    return (Acc){{acc.TOTAL, place.valid ? operate(acc.RECENT, x) : acc.RECENT}};
}

INLINE vec unit_for(const Task *task, Acc acc) {
    if (!TAKES_ROOT)
        return unit_of_sum(acc.TOTAL);
    return unit_of_squares(acc.TOTAL + fabs(task->p->eps), -1);
}

INLINE Acc rescaled(Acc acc, vec factor) {
    acc.TOTAL *= factor;
    acc.TOTAL *= TAKES_ROOT ? factor : 1.0f;
    return acc;
}

INLINE void finish(const Task *task, Acc acc, vec unit, idx k, int lanes) {
    const Params *p = task->p;
    vec y = acc.TOTAL, eps = p->eps * unit * unit;
    if (TAKES_MEAN)
        y = quotient(y, p->count);
    if (EPS_RULE)
        y = EPS_RULE == EPS_ADDED ? y + eps : max_or_nan(y, eps);
    y = (TAKES_ROOT ? sqrt(y) : y) * worth_of(unit);
    put(task->dst, k, lanes, apply_post_ops(task->post_ops, k, lanes, y));
}

#include <reduce_loop.h>

KERNEL reduction(Params p, global float *partials, const global float *restrict merged,
                 global void *dst, const global void *restrict src, POST_OP_PARAMETERS) {
    PostOps post_ops = POST_OPS;
    Task task = {&p, tensor(dst, DST, &p.dst), src, &post_ops};
    REDUCE(&task, ((Stage){&p.shape, merged, partials}));
}
