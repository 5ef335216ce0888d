/* What the general kernels of pooling share. They visit only the taps that lie inside the image. */
#pragma once

#include "cells.h"
#include "long_sum.h"
#include "window.h"

typedef struct {
    Cells cells;
    Pooling pooling;
    idx read_step, written_step; /* from lane to lane */
    /* The windows that share an element are `period` apart. With g = dilation / period, `inverse`
     * times stride / g is 1, modulo the period. */
    struct {
        idx period, inverse;
    } sharing[SPATIAL_RANK];
} Params;

typedef struct {
    int first, end;
} Range;

INLINE bool is_empty(Range range) {
    return range.first >= range.end;
}

/* Set when a cell is one output, and the lanes are neighbouring terms of its sum. */
#define TERMS_AS_LANES (HAS_LANES && ALONG_WIDTH)
#define TERMS_AT_ONCE (TERMS_AS_LANES ? LANES : 1)

/* The lanes in use when `left` terms of a row remain. */
INLINE int term_lanes(Cell cell, int left) {
    return TERMS_AS_LANES ? min(left, LANES) : cell.lanes;
}

/* An average's divisor, which a float might not hold. */
INLINE ivec whole_divisor(const Pooling *p, int od, int oh, ivec ow) {
    return whole_count(p, D, od) * whole_count(p, H, oh) * whole_count(p, W, ow);
}

INLINE vec cell_total(LongSum sum) {
    vec total = total_of(sum);
    UNROLLED(level, 4, TERMS_AS_LANES ? log2_of(WIDTH) : 0) {
        int half_width = WIDTH / 2 >> level;
        UNROLLED(lane, WIDTH / 2, half_width)
            total[lane] += total[lane + half_width];
    }
    return total;
}

INLINE idx cell_offset(int traits, const Planes *planes, Cell cell) {
    return locate_plane(traits, &planes->planes, cell.plane) +
           spatial_offset(planes, cell.depth, cell.height, cell.column);
}
