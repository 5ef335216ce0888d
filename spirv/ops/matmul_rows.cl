/* A product of a few rows, which reads the weights once, straight into registers. */
#include "common/matmul.h"

#include <few_rows_loop.h>

KERNEL MATMUL(matmul_rows)
