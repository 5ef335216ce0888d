/* binary.cl with post-ops. It is a kernel of its own so that the usual one stays small. */
#define WITH_POST_OPS
#define MAX_ROWS_IN_FLIGHT 2
#include "common/binary_kernel.h"

KERNEL binary_post_ops(BINARY_PARAMETERS, POST_OP_PARAMETERS) {
    PostOps post_ops = POST_OPS;
    Task task = BINARY_TASK(&post_ops);
    map(&task, &p.sweep);
}
