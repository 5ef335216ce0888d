/* Matrix products: their shape, and how they are cut into tiles.
 *
 * A kernel defines these ahead of a product's loop:
 *
 *   Task                                          what it needs for the rest
 *   Factor src_factor(task, batch)                the rows; see factor.h
 *   Factor weights_factor(task, batch)            the columns
 *   void finish(task, tile, row, column, lanes, sums)
 *                                                 takes the sums of `lanes` columns of a row
 *   void finish_rows(task, tile, row, rows, column, lanes, sums, pitch)
 *                                                 on a CPU, does so for several, and may read
 *                                                 a vector more
 *   void expect_finish(task, tile, row, rows, column, vectors)
 *                                                 on a CPU, prefetches for that
 *
 * and calls multiply(task, tiling), with a pointer to local memory too on a GPU. */
#pragma once

#define SMALL_TYPES
#include "tensor.h"

/* Set if the sums are exact, in s32. Numbers then hold integers, and otherwise the bits of f32. */
#define INTEGER SPEC(16)
#define BATCH_RANK SPEC(17)

#define MAX_BATCH_RANK 4

/* How a kernel takes that pointer, and hands it on. */
#ifdef CPU_SCHEDULE
#define SHARED_PARAMETER
#define SHARED_ARGUMENT
#else
#define SHARED_PARAMETER local uint4 *shared,
#define SHARED_ARGUMENT , (local uchar *)shared
#endif

typedef uvec Numbers;

/* The batch axes are listed from the innermost out. */
typedef struct {
    idx rows, columns, depth;
    Axis batch[MAX_BATCH_RANK];
} Shape;

/* Of a batch of matrices, in elements. */
typedef struct {
    idx batch[MAX_BATCH_RANK];
    idx row, column;
} Strides;

/* Tiles are numbered down a band of rows first, so that those at work together share their factors
 * in the cache. The depth is cut into `parts`, whose sums another launch adds up. */
typedef struct {
    Shape shape;
    idx tile_rows, tile_columns, part_depth;
    idx count, whole_bands;
    Axis band, last_band, in_band, in_part, parts;
} Tiling;

/* Its extents end with the matrix. */
typedef struct {
    idx batch, part;
    idx row, column;
    int rows, columns;
    idx first, end; /* along the depth */
} Tile;

INLINE Tile tile_at(const Tiling *tiling, idx index) {
    const Shape *shape = &tiling->shape;
    Tile tile;
    idx band = split_off(&index, tiling->in_part);
    idx across = split_off(&band, tiling->in_band);
    Axis whole = tiling->band, last = tiling->last_band;
    idx down = split_off(&across, band < tiling->whole_bands ? whole : last);
    tile.row = (band * whole.extent + down) * tiling->tile_rows;
    tile.column = across * tiling->tile_columns;
    tile.part = split_off(&index, tiling->parts);
    tile.batch = index;
    tile.rows = min(tiling->tile_rows, shape->rows - tile.row);
    tile.columns = min(tiling->tile_columns, shape->columns - tile.column);
    tile.first = tile.part * tiling->part_depth;
    tile.end = min(tile.first + tiling->part_depth, shape->depth);
    return tile;
}

/* A launch of very many groups may have some to spare, whose tiles have no rows. */
INLINE Tile tile_of_group(const Tiling *tiling) {
    Tile tile = tile_at(tiling, group_index());
    tile.rows = group_index() < tiling->count ? tile.rows : 0;
    return tile;
}

INLINE idx batch_offset(const Shape *shape, const Strides *strides, idx batch) {
    idx offset = 0;
    UNROLLED(axis, MAX_BATCH_RANK, BATCH_RANK)
        offset += split_off(&batch, shape->batch[axis]) * strides->batch[axis];
    return offset;
}

INLINE Numbers multiply_add(Numbers a, Numbers b, Numbers sums) {
    return INTEGER ? a * b + sums : as_uvec(fma(as_vec(a), as_vec(b), as_vec(sums)));
}

INLINE Numbers add_numbers(Numbers a, Numbers b) {
    return INTEGER ? a + b : as_uvec(as_vec(a) + as_vec(b));
}

INLINE uint add_number(uint a, uint b) {
    return INTEGER ? a + b : as_uint(as_float(a) + as_float(b));
}

INLINE uint sum_of_lanes(Numbers x) {
#if WIDTH == 16
    x = add_numbers(x, (uvec)(x.hi, x.lo));
#endif
    UNROLLED(lane, 4, 4)
        x[lane] = add_number(x[lane], x[lane + 4]);
    return add_number(add_number(x[0], x[2]), add_number(x[1], x[3]));
}
