/* A convolution as an implicit product, on the loop and the unit of matmul_xmx8.cl. */
// build: gpu
// build: gpu.wide
// build: xe -DON_XE
// build: xe.wide -DON_XE
#define SUB_GROUP 8
#include "common/implicit.h"
#include "units/xmx.h"

#include <tiled_loop.h>

UNIT_KERNEL IMPLICIT_PRODUCT(convolution_xmx8)
