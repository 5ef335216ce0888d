/* Batch normalization's forward pass, once the statistics are known. */
#include "common/batch_norm_forward.h"

KERNEL batch_norm(BATCH_NORM_PARAMETERS) {
    Task task = BATCH_NORM_TASK(0);
    map(&task, &p.sweep);
}
