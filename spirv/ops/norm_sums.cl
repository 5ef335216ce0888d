/* Two sums at once, for the gradients of layer and group normalization. Each term has factors that
 * depend on its position, and on its output too. */
#define FIELDS 3
#define SAVED_FIELDS 2
#define CUSTOM_BEGIN
#define CAN_RESCALE
#include "common/reduce.h"

#define TERMS SPEC(16)
#define DST SPEC(17)
/* Bit n is set if sum n is stored. */
#define STORED SPEC(18)
/* The traits of the factors' views by position and by output, and the type of the second source. */
#define BY_POSITION SPEC(19)
#define BY_OUTPUT SPEC(20)
#define SECOND_TYPE SPEC(21)

/* With a and b from the two sources, and factors u and v, the terms are: */
enum Terms {
    PLAIN,      /* a and b */
    WEIGHTED,   /* a * u and b * u */
    NORMALIZED, /* (a - u) / sqrt(v + eps) * b and b */
    RESCALED,   /* the same with u = 0 */
};

#define VARIES_BY_OUTPUT (TERMS == WEIGHTED)
#define START field[2] /* an int's bits: where an output's factors start */

typedef struct {
    Reduction shape;
    View dst, by_position, by_output;
    idx last_position;
    float eps;
    float worth; /* of the sources, which may be shares */
} Params;

typedef struct {
    const Params *p;
    global void *sums[2];
    const global void *first, *second;
    const global float *u, *v;
} Task;

INLINE Acc identity(void) {
    return (Acc){{0.0f, 0.0f, 0.0f}};
}

INLINE Acc begin(const Task *task, idx k, int lanes, Place place) {
    ivec start = 0;
    UNROLLED(lane, WIDTH, VARIES_BY_OUTPUT ? LANES : 0)
        start[lane] = locate(BY_OUTPUT, &task->p->by_output, ALONG_RUNS ? k : k + lane);
    return (Acc){{0.0f, 0.0f, as_vec(start)}};
}

INLINE vec factor(const Task *task, const global float *values, Acc acc, Place place) {
    const Params *p = task->p;
    if (!ALONG_RUNS && !VARIES_BY_OUTPUT)
        return values[locate(BY_POSITION, &p->by_position, place.position.s0)];
    ivec offsets = as_ivec(acc.START);
    UNROLLED(lane, WIDTH, LANES) {
        uint position = min((uint)place.position[lane], (uint)p->last_position);
        offsets[lane] += locate(BY_POSITION, &p->by_position, position);
    }
    return as_vec(read_scattered(4, (const global uchar *)values, offsets, LANES));
}

INLINE Acc accumulate(const Task *task, Acc acc, Place place) {
    vec a = read_place(place, task->first);
    Tensor second = alike(source(place.shape, task->first), task->second, SECOND_TYPE);
    vec b = load_next(second, place.offset, place.lanes) * place.unit;
    a *= TERMS <= WEIGHTED ? place.unit : 1.0f;
    if (TERMS == WEIGHTED) {
        vec weight = factor(task, task->u, acc, place);
        a *= weight;
        b *= weight;
    } else if (TERMS != PLAIN) {
        a -= TERMS == NORMALIZED ? factor(task, task->u, acc, place) : 0.0f;
        a *= rsqrt(factor(task, task->v, acc, place) + task->p->eps);
        a *= b;
    }
    acc.field[0] = place.valid ? acc.field[0] + a : acc.field[0];
    acc.field[1] = place.valid ? acc.field[1] + b : acc.field[1];
    return acc;
}

INLINE Acc merge(Acc a, Acc b) {
    return (Acc){{a.field[0] + b.field[0], a.field[1] + b.field[1], 0.0f}};
}

INLINE vec unit_for(const Task *task, Acc acc) {
    return unit_of_gradient(acc.field[0], acc.field[1]);
}

INLINE Acc rescaled(Acc acc, vec factor) {
    return (Acc){{acc.field[0] * factor, acc.field[1] * factor, 0.0f}};
}

INLINE void finish(const Task *task, Acc acc, vec unit, idx k, int lanes) {
    UNROLLED(n, 2, 2) {
        vec sum = acc.field[n] * worth_of(unit) * task->p->worth;
        if (STORED >> n & 1)
            put(tensor(task->sums[n], DST, &task->p->dst), k, lanes, sum);
    }
}

#include <reduce_loop.h>

KERNEL norm_sums(Params p, global float *partials, const global float *restrict merged,
                 global void *first_sum, global void *second_sum, const global void *restrict first,
                 const global void *restrict second, const global float *restrict u,
                 const global float *restrict v) {
    Task task = {&p, {first_sum, second_sum}, first, second, u, v};
    REDUCE(&task, ((Stage){&p.shape, merged, partials}));
}
