/* The part of the Level Zero ABI that dnnl_lz uses, so that building needs no system headers.
 * tests/driver/test_abi.py compares every size, offset, constant and slot with libze-dev. */
#ifndef DNNL_LZ_LEVEL_ZERO_H
#define DNNL_LZ_LEVEL_ZERO_H

#include "level_zero/constants.h"
#include "level_zero/functions.h"
#include "level_zero/structs.h"

#endif
