/* A product on the tensor cores of NVIDIA's GPUs. Its SPIR-V emulates them, to test the rest. */
// build: gpu
// build: gpu.wide
// build: sm_80
// build: sm_80.wide
#include "common/matmul.h"
#include "units/mma.h"

#include <tiled_loop.h>

#ifndef __NVPTX__
__attribute__((intel_reqd_sub_group_size(WARP)))
#endif
kernel void MATMUL(matmul_mma)
