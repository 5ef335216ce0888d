/* The forward steps of a recurrent layer on the dot products and the tiles of x86. */
// build: cpu
#include "arch/x86/matrix.h"
#include "common/rnn_forward.h"

#include <rnn_loop.h>

KERNEL RNN(rnn_forward_x86)
