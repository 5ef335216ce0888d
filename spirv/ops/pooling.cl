/* Max and average pooling over windows of up to three axes. */
#define FIXED_STEPS
#include "common/pooling_forward.h"

#include <pooling_loop.h>

typedef Pooling Params;

KERNEL pooling(Params p, local uint4 *stage, global void *dst, global void *workspace,
               const global void *restrict src, POST_OP_PARAMETERS) {
    PostOps post_ops = POST_OPS;
    Tensor pooled = tensor(dst, POOLED, &p.pooled.planes);
    Probe probe = 0.0f;
    Task task = {&p,
                 tensor(src, IMAGE, &p.image.planes),
                 pooled,
                 alike(pooled, workspace, WORKSPACE_TYPE),
                 (local uchar *)stage,
                 &post_ops,
                 &probe};
    pool(&task);
}
