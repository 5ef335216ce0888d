/* Attention on XMX units of 8 lanes. The variant for any GPU emulates them, to test the rest. */
// build: gpu
// build: xe -DON_XE
#define SUB_GROUP 8
#include "units/attention_xmx.h"

#include <attention_loop.h>

UNIT_KERNEL ATTENTION(attention_xmx8)
