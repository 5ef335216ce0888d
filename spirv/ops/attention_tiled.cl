/* Attention on any GPU, and in true f32 on all of them. */
// build: gpu
// build: sm_80
// build: sm_75
#include "units/attention_fma.h"

#include <attention_loop.h>

KERNEL ATTENTION(attention_tiled)
