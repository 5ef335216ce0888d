/* The gradient of max and average pooling over windows. */
#define FIXED_STEPS
#include "common/pooling_backward.h"

#include <pooling_backward_loop.h>

typedef Pooling Params;

KERNEL pooling_backward(Params p, local uint4 *stage, global void *diff_src,
                        const global void *restrict workspace,
                        const global void *restrict diff_dst) {
    Tensor pooled = tensor(diff_dst, POOLED, &p.pooled.planes);
    Probe probe = 0.0f;
    Task task = {&p,
                 tensor(diff_src, IMAGE, &p.image.planes),
                 pooled,
                 alike(pooled, workspace, WORKSPACE_TYPE),
                 (local uchar *)stage,
                 &probe};
    unpool(&task);
}
