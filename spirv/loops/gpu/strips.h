/* Kernels that make each row of a dense image from a few rows of their sources, in local memory. A
 * work-item takes a strip of rows of one column at a time, in straight code.
 *
 * A kernel includes this file, defines MAX_INPUTS and the following, and then includes
 * <strips_loop.h>: Task, Column                             its arguments, and what it knows of one
 * column int2 reach(task, first, last)            the first and last column that those columns read
 *   Column enter(task, column, left)         where the sources' tile starts at column `left`
 *   void take_strip(task, column, strip) */
#pragma once

#include "box.h"

#define SRC_CUT SPEC(1)
#define DST_CUT SPEC(2)
/* The type of dst and src, and 1 + that of a second source that lies as src does, or 0. */
#define TYPE SPEC(3)
#define SECOND SPEC(4)
/* The rows that a strip reads and writes, and those from its first input to the next strip's. */
#define INPUTS SPEC(8)
#define OUTPUTS SPEC(9)
#define ADVANCE SPEC(10)
/* The inputs of the first strip that lie above the image, and those of the last before its end. */
#define ABOVE SPEC(11)
#define SURE_INPUTS SPEC(12)
/* A bit for each output that the last strip has too. */
#define SURE_OUTPUTS SPEC(13)
/* The elements from one row to the next in local memory. */
#define SRC_PITCH SPEC(14)
#define DST_PITCH SPEC(15)

#define MAX_OUTPUTS 16

typedef struct {
    Images src, dst;
    idx src_start, second_start; /* bytes into local memory, where dst comes first */
    idx images;
    Axis tiles_across, tiles_down, tile_images;
    idx tile_strips, tile_columns;
    /* A team's members take neighbouring columns. Of each, so many lie `together` in the
     * work-group, which the planner picks to spread them over the banks of local memory. */
    Axis together, teams;
    idx members;
} Strips;

/* The sources' pointers are to the tile's first column in row `top`, which may lie outside the
 * image. Counted from there, the rows up to `last` exist. */
typedef struct {
    const local uchar *src, *second;
    local uchar *dst;
    int top, last, outputs;
} Strip;

/* Input `m`, or if the image lacks that the nearest one. */
INLINE int nearest_row(Strip strip, int m) {
    int row = m < ABOVE ? max(m, -strip.top) : m;
    return m < SURE_INPUTS ? row : min(row, strip.last);
}

INLINE bool has_row(Strip strip, int m) {
    return (m >= ABOVE || m >= -strip.top) && (m < SURE_INPUTS || m <= strip.last);
}

/* The row comes last, so that it can be an instruction's immediate. */
INLINE const local uchar *input_at(const local uchar *source, int type, int row, int column) {
    source += column * size_of(type);
    return source + row * SRC_PITCH * size_of(type);
}

INLINE bool has_output(Strip strip, int n) {
    return (SURE_OUTPUTS >> n & 1) || n < strip.outputs;
}

INLINE local uchar *output_at(Strip strip, int n) {
    return strip.dst + n * DST_PITCH * size_of(TYPE);
}
