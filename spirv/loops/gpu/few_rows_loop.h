/* A product of a few rows on a GPU. A work-group reads its columns' weights once, with several
 * loads in flight in each work-item, and adds up the work-items' sums in local memory. */
#pragma once

#include "common/factor.h"

#define ROWS SPEC(1)
/* The work-items that lie side by side in the weights' memory, a power of two. */
#define SPAN SPEC(2)

#define MAX_ROWS 4
#define IN_FLIGHT 4
/* A vector of sums for each work-item. */
#define SHARED_BYTES (GROUP_SIZE * WIDTH * 4)

/* One element at any depth, where a WHOLE vector could only start at a multiple of its width. */
INLINE uint load_number(Factor f, idx line, idx k) {
    f.traits &= ~WHOLE;
    return load_numbers(f, line, k, 1).s0;
}

INLINE void add_products(Factor src, Factor weights, Tile tile, idx line, idx k, int lanes,
                         uvec raw, Numbers sums[MAX_ROWS]) {
    Numbers b = numbers_of(weights, bits_of(weights, raw), scaling_at(weights, line, k, lanes));
    b = first_lanes(b, lanes);
    REPEATED(i, MAX_ROWS, ROWS,
             sums[i] = multiply_add(load_numbers(src, tile.row + i, k, lanes), b, sums[i]));
}

/* A work-item has one column, and WIDTH of its depths in each vector. */
INLINE void add_along(Factor src, Factor weights, Tile tile, int column, int turn,
                      Numbers sums[MAX_ROWS]) {
    idx line = tile.column + min(column, tile.columns - 1), k = tile.first + turn * WIDTH;
    int step = SPAN * WIDTH;
    for (; is(weights, WHOLE) && k + (IN_FLIGHT - 1) * step + WIDTH <= tile.end;
         k += IN_FLIGHT * step) {
        uvec raw[IN_FLIGHT];
        UNROLLED(n, IN_FLIGHT, IN_FLIGHT)
            raw[n] = read_factor(weights, line, k + n * step, WIDTH, WIDTH);
        REPEATED(n, IN_FLIGHT, IN_FLIGHT,
                 add_products(src, weights, tile, line, k + n * step, WIDTH, raw[n], sums));
    }
    for (; k < tile.end; k += step) {
        int lanes = min(tile.end - k, (idx)WIDTH);
        add_products(src, weights, tile, line, k, lanes,
                     read_factor(weights, line, k, lanes, WIDTH), sums);
    }
}

/* Every SPAN-th depth of `f` from `first` on, as the factor that `layout` then describes. */
INLINE Factor interleaved(Factor f, FactorLayout *layout, idx first) {
    layout->values.row = f.layout->values.row;
    layout->values.column = f.layout->values.column * SPAN;
    idx start = f.start + first * f.layout->values.column;
    return (Factor){f.values, 0, 0, start, layout, f.traits & ~(WHOLE | SCALED | CENTRED)};
}

/* Where plain lanes are loaded one by one, neighbouring work-items take neighbouring depths. */
INLINE void add_interleaved(Factor src, Factor weights, Tile tile, int column, int turn,
                            Numbers sums[MAX_ROWS]) {
    idx line = tile.column + min(column, tile.columns - 1), first = tile.first + turn;
    idx depth = (tile.end - first + SPAN - 1) >> log2_of(SPAN);
    FactorLayout src_layout, weights_layout;
    src = interleaved(src, &src_layout, first);
    weights = interleaved(weights, &weights_layout, first);
    idx k = 0;
    for (; k + WIDTH <= depth; k += WIDTH)
        add_products(src, weights, tile, line, k, WIDTH,
                     read_factor(weights, line, k, WIDTH, WIDTH), sums);
    if (k < depth)
        add_products(src, weights, tile, line, k, depth - k,
                     read_factor(weights, line, k, depth - k, WIDTH), sums);
}

/* A work-item has WIDTH columns, and takes WIDTH successive depths in each of its turns. The
 * depths after the last whole turn, and all of RAGGED groups or of lanes apart, go one by one. */
INLINE void add_across(Factor src, Factor weights, Tile tile, int column, int turn,
                       Numbers sums[MAX_ROWS]) {
    column = column < tile.columns ? column : 0;
    idx line = tile.column + column;
    idx whole = is(weights, RAGGED) || !is(weights, WHOLE) ? tile.first : tile.end & -WIDTH;
    int lanes = min(tile.columns - column, WIDTH), turns = GROUP_SIZE >> log2_of(SPAN);
    for (idx k = tile.first + turn * WIDTH; k < whole; k += turns * WIDTH) {
        Numbers a[MAX_ROWS];
        REPEATED(i, MAX_ROWS, ROWS, a[i] = load_numbers(src, tile.row + i, k, WIDTH));
        Scaling scaling = scaling_at(weights, line, k, lanes);
        REPEATED(round, WIDTH / IN_FLIGHT, WIDTH, {
            uvec raw[IN_FLIGHT];
            UNROLLED(n, IN_FLIGHT, IN_FLIGHT)
                raw[n] = read_factor(weights, line, k + round * IN_FLIGHT + n, lanes, WIDTH);
            REPEATED(n, IN_FLIGHT, IN_FLIGHT, {
                Numbers b = numbers_of(weights, bits_of(weights, raw[n]), scaling);
                UNROLLED(i, MAX_ROWS, ROWS)
                    sums[i] = multiply_add(a[i][round * IN_FLIGHT + n], b, sums[i]);
            });
        });
    }
    for (idx k = whole + turn; k < tile.end; k += turns) {
        Numbers b = load_numbers(weights, line, k, lanes);
        REPEATED(i, MAX_ROWS, ROWS,
                 sums[i] = multiply_add(load_number(src, tile.row + i, k), b, sums[i]));
    }
}

/* Src is read along the depth, whichever way it lies. */
INLINE void multiply(const Task *task, const Tiling *tiling, local uchar *shared) {
    Tile tile = tile_of_group(tiling);
    if (tile.rows <= 0)
        return;
    Factor src = src_factor(task, tile.batch), weights = weights_factor(task, tile.batch);
    int member = get_local_id(0), inner = member & (SPAN - 1), outer = member >> log2_of(SPAN);
    bool is_along = is(weights, ALONG_DEPTH);
    int turns = is_along ? SPAN : GROUP_SIZE >> log2_of(SPAN), turn = is_along ? inner : outer;
    int columns = is_along ? GROUP_SIZE >> log2_of(SPAN) : SPAN * WIDTH;
    int column = is_along ? outer : inner * WIDTH;

    Numbers sums[MAX_ROWS] = {0, 0, 0, 0};
    if (is_along && !is(weights, WHOLE | SCALED | CENTRED) && !is(src, SCALED | CENTRED))
        add_interleaved(src, weights, tile, column, turn, sums);
    else if (is_along)
        add_along(src, weights, tile, column, turn, sums);
    else
        add_across(src, weights, tile, column, turn, sums);

    /* A row's sums lie by turn and then by column, and are halved until one turn is left. */
    local uint *partial = (local uint *)shared;
    _Pragma("nounroll") for (int row = 0; row < ROWS; row++) {
        Numbers own = row == 0 ? sums[0] : row == 1 ? sums[1] : row == 2 ? sums[2] : sums[3];
        if (is_along)
            partial[turn * columns + column] = sum_of_lanes(own);
        else
            vstore8(own, 0, partial + turn * columns + column);
        barrier(CLK_LOCAL_MEM_FENCE);
        _Pragma("nounroll") for (int left = turns * columns / 2; left >= columns; left /= 2) {
            for (int n = member; n < left; n += GROUP_SIZE)
                partial[n] = add_number(partial[n], partial[n + left]);
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        int first = member * LANES;
        if (first < tile.columns)
            finish(task, tile, row, first, min(tile.columns - first, LANES),
                   vload8(0, partial + first));
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
