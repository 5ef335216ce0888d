/* A product on the tensor cores of NVIDIA's GPUs. Its SPIR-V emulates them, to test the rest. */
// build: gpu
// build: gpu.wide
// build: sm_80
// build: sm_80.wide
#include "common/matmul.h"
#include "units/mma.h"

#include <tiled_loop.h>

KERNEL MATMUL(matmul_mma)
