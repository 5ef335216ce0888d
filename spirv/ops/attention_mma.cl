/* Attention on the tensor cores of NVIDIA's GPUs. Its SPIR-V emulates them, to test the rest. */
// build: gpu
// build: sm_80
#include "units/attention_mma.h"

#include <attention_loop.h>

KERNEL ATTENTION(attention_mma)
