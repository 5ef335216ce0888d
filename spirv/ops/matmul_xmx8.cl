/* A product on XMX units of 8 lanes. The variant for any GPU emulates them, to test the rest. */
// build: gpu
// build: gpu.wide
// build: xe -DON_XE
// build: xe.wide -DON_XE
#define SUB_GROUP 8
#include "common/matmul.h"
#include "units/xmx.h"

#include <tiled_loop.h>

UNIT_KERNEL MATMUL(matmul_xmx8)
