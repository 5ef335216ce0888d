/* A product on any CPU. It emulates the instructions of matmul_x86.cl, and so tests its loop. */
// build: cpu
#include "arch/emulated/x86.h"
#include "common/matmul.h"

#include <blocked_loop.h>

KERNEL MATMUL(matmul_blocked)
