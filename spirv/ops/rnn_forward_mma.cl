/* The forward steps of a recurrent layer on NVIDIA's tensor cores, which its SPIR-V emulates. */
// build: gpu
// build: gpu.wide
// build: sm_80
// build: sm_80.wide
#include "common/rnn_forward.h"
#include "units/rnn_mma.h"

#include <rnn_loop.h>

KERNEL RNN(rnn_forward_mma)
