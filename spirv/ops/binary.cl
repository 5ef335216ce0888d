/* Binary operations, and PReLU's forward pass. */
#include "common/binary_kernel.h"

KERNEL binary(BINARY_PARAMETERS) {
    Task task = BINARY_TASK(0);
    map(&task, &p.sweep);
}
