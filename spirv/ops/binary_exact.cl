/* binary.cl for integers that float32 cannot hold, with post-ops. It serves their eltwise too. */
#define EXACT
#define MAX_ROWS_IN_FLIGHT 2
#include "common/binary_kernel.h"

KERNEL binary_exact(BINARY_PARAMETERS, POST_OP_PARAMETERS) {
    PostOps post_ops = POST_OPS;
    Task task = BINARY_TASK(&post_ops);
    map(&task, &p.sweep);
}
