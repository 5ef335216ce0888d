/* A convolution as an implicit product, on the loop and the unit of matmul_blocked.cl. */
// build: cpu
#include "arch/emulated/x86.h"
#include "common/implicit.h"

#include <blocked_loop.h>

KERNEL IMPLICIT_PRODUCT(convolution_blocked)
