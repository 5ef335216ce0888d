/* A convolution into a few channels on a CPU, such as the gradient of a network's image. */
// build: cpu
#include "common/implicit.h"

#include <narrow_loop.h>

KERNEL IMPLICIT_PRODUCT(convolution_narrow)
