/* Attention on XMX units of 16 lanes. The variant for any GPU emulates them, to test the rest. */
// build: gpu
// build: xe -DON_XE
#define SUB_GROUP 16
#include "units/attention_xmx.h"

#include <attention_loop.h>

UNIT_KERNEL ATTENTION(attention_xmx16)
