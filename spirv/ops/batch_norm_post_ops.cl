/* batch_norm.cl with post-ops. It is a kernel of its own so that the usual one stays small. */
#define WITH_POST_OPS
#define MAX_ROWS_IN_FLIGHT 2
#include "common/batch_norm_forward.h"

KERNEL batch_norm_post_ops(BATCH_NORM_PARAMETERS, POST_OP_PARAMETERS) {
    PostOps post_ops = POST_OPS;
    Task task = BATCH_NORM_TASK(&post_ops);
    map(&task, &p.sweep);
}
