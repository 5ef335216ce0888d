/* Element-wise kernels. The flat index space is cut into rows so that small operands, such as
 * per-channel factors, are the same all down a column, and are prepared once for many rows.
 *
 * A kernel includes this file, defines the following, and then includes <map_loop.h>:
 *   Task                                  its arguments
 *   State prepare(task, i, lanes)         what serves the whole column of index i
 *   Result compute(task, state, i, lanes) all loads and the arithmetic
 *   void deliver(task, result, i, lanes)  the stores
 * A kernel that prepares nothing defines STATELESS instead of State and prepare. One that GATHERS
 * defines these instead of compute, so that its loads need not wait for what it prepares:
 *   Inputs gather(task, i, lanes, is_cached)
 *   Result combine(state, inputs) */
#pragma once

#include "broadcast.h"

/* Set when the total, or a segment, is no multiple of LANES. */
#define HAS_TAIL SPEC(8)
/* Set when the rows start anew with each segment of the index space. */
#define SEGMENTED SPEC(11)

typedef struct {
    idx total;
    idx row_length;  /* a multiple of LANES */
    idx band_length; /* a work-item's rows times row_length */
    Axis columns;    /* the work-items across a row */
    idx segment_length;
    Axis bands; /* of a segment */
#ifdef CPU_SCHEDULE
    idx tiles, item_tiles;
#endif
} Sweep;

/* The indices from `first` up to `end`. A vector across a segment's end belongs to no row: it is
 * the `leftover` of the segment's first band, with so many `lanes`. */
typedef struct {
    idx first, end, leftover;
    int lanes;
} Band;

INLINE Band find_band(const Sweep *sweep, idx band) {
    idx start = 0, end = sweep->total;
    if (SEGMENTED) {
        idx segment = band;
        band = split_off(&segment, sweep->bands);
        start = segment * sweep->segment_length;
        end = min(start + sweep->segment_length, end);
    }
    idx first = ((start + LANES - 1) & -(idx)LANES) + band * sweep->band_length;
    idx body = end & -(idx)LANES;
    int lanes = HAS_TAIL && band == 0 && start <= body && body < end
                    ? min(sweep->total - body, (idx)LANES)
                    : 0;
    return (Band){first, min(first + sweep->band_length, body), body, lanes};
}

#ifdef GATHERS
#define compute(task, state, i, lanes) combine(state, gather(task, i, lanes, false))
#endif

#ifdef STATELESS
typedef int State;
#define prepare(task, i, lanes) 0
#endif
