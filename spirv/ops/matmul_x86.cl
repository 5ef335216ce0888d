/* A product on the dot products and the tiles of x86. */
// build: cpu
#include "arch/x86/matrix.h"
#include "common/matmul.h"

#include <blocked_loop.h>

KERNEL MATMUL(matmul_x86)
