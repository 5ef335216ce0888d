/* The backward steps of a recurrent layer on any device. A CPU emulates the units of x86. */
#include "common/rnn_backward.h"
#ifdef CPU_SCHEDULE
#include "arch/emulated/x86.h"
#else
#include "units/rnn_fma.h"
#endif

#include <rnn_loop.h>

KERNEL RNN(rnn_backward)
