/* A convolution as an implicit product, on the loop and the unit of matmul_x86.cl. */
// build: cpu
#include "arch/x86/matrix.h"
#include "common/implicit.h"

#include <blocked_loop.h>

KERNEL IMPLICIT_PRODUCT(convolution_x86)
