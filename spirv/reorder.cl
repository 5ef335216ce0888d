/* dst = (src_scale * (src - src_zero) + beta * (dst - dst_zero)) / dst_scale + dst_zero. */
#include "common/map.h"

#define SRC SPEC(16)
#define DST SPEC(17)
#define SRC_SCALES SPEC(18)
#define DST_SCALES SPEC(19)
#define SRC_ZERO_POINTS SPEC(20)
#define DST_ZERO_POINTS SPEC(21)
/* Which of those four take part, as bits in that order. */
#define PRESENT SPEC(22)
#define ACCUMULATES SPEC(23)

enum { SRC_SCALE, DST_SCALE, SRC_ZERO, DST_ZERO, OPTIONS };

typedef struct {
    Sweep sweep;
    View src, dst;
    Broadcast options[OPTIONS];
    float beta;
} Params;

typedef struct {
    const Params *p;
    Tensor src, dst;
    const global void *options[OPTIONS];
} Task;

typedef struct {
    vec options[OPTIONS];
} State;

typedef vec Result;

INLINE bool has(int option) {
    return PRESENT >> option & 1;
}

INLINE State prepare(const Task *task, idx i, int lanes) {
    int forms[OPTIONS] = {SRC_SCALES, DST_SCALES, SRC_ZERO_POINTS, DST_ZERO_POINTS};
    State state;
    UNROLLED(n, OPTIONS, OPTIONS) {
        const Broadcast *where = &task->p->options[n];
        state.options[n] =
            has(n) ? fetch_broadcast(task->options[n], forms[n], where, i, lanes) : 0;
    }
    return state;
}

INLINE Result compute(const Task *task, State state, idx i, int lanes) {
    vec x = fetch(task->src, i, lanes);
    if (has(SRC_ZERO))
        x -= state.options[SRC_ZERO];
    if (has(SRC_SCALE))
        x *= state.options[SRC_SCALE];
    if (ACCUMULATES)
        x = fma(fetch(task->dst, i, lanes) - state.options[DST_ZERO], (vec)task->p->beta, x);
    if (has(DST_SCALE))
        x = quotient(x, state.options[DST_SCALE]);
    return has(DST_ZERO) ? x + state.options[DST_ZERO] : x;
}

INLINE void deliver(const Task *task, Result x, idx i, int lanes) {
    put(task->dst, i, lanes, x);
}

#include <map_loop.h>

KERNEL reorder(Params p, global void *dst, const global void *src, const global void *src_scales,
               const global void *dst_scales, const global void *src_zero_points,
               const global void *dst_zero_points) {
    Task task = {
        &p,
        tensor(src, SRC, &p.src),
        tensor(dst, DST, &p.dst),
        {src_scales, dst_scales, src_zero_points, dst_zero_points},
    };
    map(&task, &p.sweep);
}
