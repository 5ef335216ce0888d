/* dst = f(src), or the gradient of f for diff_dst. */
#define STATELESS
#define MAX_ROWS_IN_FLIGHT 2
#include "common/eltwise_gradient.h"
#include "common/map.h"

#define DST SPEC(16)
#define SRC SPEC(17)
#define DIFF_DST SPEC(18)
#define ALGORITHM SPEC(19)
#define PASS SPEC(20)

enum Pass { FORWARD, FROM_SRC, FROM_DST };

typedef struct {
    Sweep sweep;
    View dst, src, diff_dst;
    float alpha, beta;
} Params;

typedef struct {
    Tensor dst, src, diff_dst;
    float alpha, beta;
} Task;

typedef struct {
    vec x, g;
} Result;

INLINE Result compute(const Task *task, State state, idx i, int lanes) {
    return (Result){fetch(task->src, i, lanes), PASS ? fetch(task->diff_dst, i, lanes) : 0.0f};
}

INLINE void deliver(const Task *task, Result at, idx i, int lanes) {
    float alpha = task->alpha, beta = task->beta;
    vec y;
    if (PASS == FORWARD)
        y = apply_eltwise(1 << ALGORITHM, ALGORITHM, at.x, alpha, beta);
    else if (PASS == FROM_SRC)
        y = gradient_at_src(ALGORITHM, at.x, at.g, alpha, beta);
    else
        y = gradient_at_dst(ALGORITHM, at.x, at.g, alpha, beta);
    put(task->dst, i, lanes, y);
}

#include <map_loop.h>

KERNEL eltwise(Params p, global void *dst, const global void *src, const global void *diff_dst) {
    Task task = {
        tensor(dst, DST, &p.dst),
        tensor(src, SRC, &p.src),
        tensor(diff_dst, DIFF_DST, &p.diff_dst),
        p.alpha,
        p.beta,
    };
    map(&task, &p.sweep);
}
