/* Attention on any CPU. It emulates the instructions of attention_x86.cl, and so tests its loop. */
// build: cpu
#include "arch/emulated/x86.h"

#include <attention_backward_loop.h>

KERNEL ATTENTION(attention_blocked)
