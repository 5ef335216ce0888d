/* Global max pooling that also records where each maximum stands. */
#define FIELDS 2
#define CAN_SKEW
#include "common/post_ops.h"
#include "common/reduce.h"

#define DST SPEC(16)
#define WORKSPACE_TYPE SPEC(17)

#define BEST field[0]
#define POSITION field[1] /* an int's bits */

typedef struct {
    Reduction shape;
    View dst;
} Params;

typedef struct {
    Tensor dst, workspace;
    const global void *src;
    const PostOps *post_ops;
} Task;

INLINE Acc identity(void) {
    return (Acc){{-INFINITY, 0.0f}};
}

/* As in a window, the first of equal values wins, and the last NaN. */
INLINE Acc accumulate(const Task *task, Acc acc, Place place) {
    vec x = read_place(place, task->src);
    ivec wins = place.valid & ((x > acc.BEST) | (x != x));
    return (Acc){{wins ? x : acc.BEST, wins ? as_vec(place.position) : acc.POSITION}};
}

INLINE Acc merge(Acc a, Acc b) {
    ivec earlier = as_ivec(b.POSITION) < as_ivec(a.POSITION);
    ivec nan_wins = (b.BEST != b.BEST) & ((a.BEST == a.BEST) | ~earlier);
    ivec wins = (b.BEST > a.BEST) | ((b.BEST == a.BEST) & earlier) | nan_wins;
    return (Acc){{wins ? b.BEST : a.BEST, wins ? b.POSITION : a.POSITION}};
}

INLINE void finish(const Task *task, Acc acc, vec unit, idx k, int lanes) {
    idx offset = offset_of(task->dst, k);
    store(task->dst, offset, lanes, apply_post_ops(task->post_ops, k, lanes, acc.BEST));
    store_bits(task->workspace, offset, lanes,
               encode_integers(WORKSPACE_TYPE, as_ivec(acc.POSITION)));
}

#include <reduce_loop.h>

KERNEL global_max_pooling(Params p, global float *partials, const global float *restrict merged,
                          global void *dst, global void *workspace, const global void *restrict src,
                          POST_OP_PARAMETERS) {
    PostOps post_ops = POST_OPS;
    Tensor result = tensor(dst, DST, &p.dst);
    Task task = {result, alike(result, workspace, WORKSPACE_TYPE), src, &post_ops};
    REDUCE(&task, ((Stage){&p.shape, merged, partials}));
}
