/* A product of a few rows on NVIDIA's tensor cores. Its SPIR-V emulates them, to test the rest. */
// build: gpu
// build: gpu.wide
// build: sm_80
// build: sm_80.wide
#include "common/matmul.h"

#include <few_rows_mma_loop.h>

KERNEL MATMUL(matmul_rows_mma)
