/* Attention on the bf16 dot products and the tiles of x86. */
// build: cpu
#include "arch/x86/matrix.h"
#include "common/attention.h"

#include <attention_backward_loop.h>

KERNEL ATTENTION(attention_x86)
