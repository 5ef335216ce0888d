/* A convolution as an implicit product, on the loop and the unit of matmul_mma.cl. */
// build: gpu
// build: gpu.wide
// build: sm_80
// build: sm_80.wide
#include "common/implicit.h"
#include "units/mma.h"

#include <tiled_loop.h>

KERNEL IMPLICIT_PRODUCT(convolution_mma)
