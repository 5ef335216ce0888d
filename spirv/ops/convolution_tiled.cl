/* A convolution as an implicit product, on the loop and the unit of matmul_tiled.cl. */
// build: gpu
// build: gpu.wide
// build: sm_80
// build: sm_75.wide
#include "common/implicit.h"
#include "units/fma.h"

#include <tiled_loop.h>

KERNEL IMPLICIT_PRODUCT(convolution_tiled)
