/* A product on any GPU, and in true f32 on all of them. */
// build: gpu
// build: gpu.wide
// build: sm_80
// build: sm_75.wide
#include "common/matmul.h"
#include "units/fma.h"

#include <tiled_loop.h>

KERNEL MATMUL(matmul_tiled)
