/* Element-wise kernels. The flat index space is cut into rows so that small operands, such as
 * per-channel factors, are the same all down a column, and are prepared once for many rows.
 *
 * A kernel includes this file, defines the following, and then includes <map_loop.h>:
 *   Task                                  its arguments
 *   State prepare(task, i, lanes)         what serves the whole column of index i
 *   Result compute(task, state, i, lanes) all loads and the arithmetic
 *   void deliver(task, result, i, lanes)  the stores
 * A kernel that prepares nothing defines STATELESS instead of State and prepare. */
#pragma once

#include "broadcast.h"

/* Set when the total is no multiple of LANES. */
#define HAS_TAIL SPEC(8)

typedef struct {
    idx total;
    idx row_length;  /* a multiple of LANES */
    idx band_length; /* a work-item's rows times row_length */
    Axis columns;    /* the work-items across a row */
} Sweep;

#ifdef STATELESS
typedef int State;
#define prepare(task, i, lanes) 0
#endif
