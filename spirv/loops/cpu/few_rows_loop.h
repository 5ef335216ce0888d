/* A product of a few rows on a CPU. A work-item streams its columns' weights in several runs at
 * once, in the order of their memory. */
#pragma once

#include "common/factor.h"

#define ROWS SPEC(1)

#define MAX_ROWS 4
#define MAX_COLUMNS 2048
/* Columns that lie along the depth are read so many at once, and otherwise so many depths. */
#define MAX_STREAMS 4
#define STREAMS (ROWS == 1 ? MAX_STREAMS : ROWS == 2 ? 2 : 1)
#define DEPTHS 8
/* Sums of this many terms are added to the total, so that long ones stay accurate. */
#define RUN_DEPTH 4096
#define AHEAD_BYTES 1024

/* Src is read along the depth, whichever way it lies. */
INLINE void add_along(Factor src, Factor weights, Tile tile, int column, idx k, idx end,
                      uint sums[MAX_ROWS][MAX_COLUMNS]) {
    Numbers totals[MAX_ROWS][MAX_STREAMS];
    idx lines[MAX_STREAMS];
    UNROLLED(j, MAX_STREAMS, STREAMS) {
        lines[j] = tile.column + min(column + j, tile.columns - 1);
        UNROLLED(i, MAX_ROWS, ROWS)
            totals[i][j] = 0;
    }
#define ADD_STEP(lanes)                                                                            \
    UNROLLED(j, MAX_STREAMS, STREAMS) {                                                            \
        prefetch_line(factor_address(weights, factor_offset(weights, lines[j], k)) + AHEAD_BYTES); \
        Numbers b = load_numbers(weights, lines[j], k, lanes);                                     \
        UNROLLED(i, MAX_ROWS, ROWS)                                                                \
            totals[i][j] =                                                                         \
                multiply_add(load_numbers(src, tile.row + i, k, lanes), b, totals[i][j]);          \
    }
    _Pragma("nounroll") for (; k + WIDTH <= end; k += WIDTH) ADD_STEP(WIDTH) if (k < end)
        ADD_STEP(end - k) UNROLLED(j, MAX_STREAMS, STREAMS) UNROLLED(i, MAX_ROWS, ROWS)
            sums[i][column + j] = add_number(sums[i][column + j], sum_of_lanes(totals[i][j]));
}

/* `a` holds the numbers of src from `k` on. */
INLINE void add_across(const uint a[MAX_ROWS][WIDTH], int from, Factor weights, Tile tile,
                       int column, int lanes, idx k, int depths, uint sums[MAX_ROWS][MAX_COLUMNS]) {
    idx line = tile.column + column;
    Numbers totals[MAX_ROWS];
    UNROLLED(i, MAX_ROWS, ROWS)
        totals[i] = 0;
    Scaling scaling = scaling_at(weights, line, k, lanes);
    _Pragma("unroll 8") for (int n = 0; n < depths; n++) {
        if (is(weights, RAGGED))
            scaling = scaling_at(weights, line, k + n, lanes);
        prefetch_line(factor_address(weights, factor_offset(weights, line, k + n + DEPTHS)));
        Numbers b = numbers_of(weights, read_factor(weights, line, k + n, lanes, WIDTH), scaling);
        UNROLLED(i, MAX_ROWS, ROWS)
            totals[i] = multiply_add(a[i][from + n], b, totals[i]);
    }
    UNROLLED(i, MAX_ROWS, ROWS)
        vstore16(add_numbers(vload16(0, sums[i] + column), totals[i]), 0, sums[i] + column);
}

INLINE void multiply(const Task *task, const Tiling *tiling) {
    Tile tile = tile_of_group(tiling);
    if (tile.rows <= 0)
        return;
    Factor src = src_factor(task, tile.batch), weights = weights_factor(task, tile.batch);
    uint sums[MAX_ROWS][MAX_COLUMNS] __attribute__((aligned(64)));
    for (int row = 0; row < ROWS; row++) {
        for (int column = 0; column < tile.columns; column += WIDTH)
            vstore16((uvec)0, 0, sums[row] + column);
    }
    if (is(weights, ALONG_DEPTH)) {
        for (int column = 0; column < tile.columns; column += STREAMS) {
            for (idx k = tile.first; k < tile.end; k += RUN_DEPTH)
                add_along(src, weights, tile, column, k, min(k + RUN_DEPTH, tile.end), sums);
        }
    } else {
        uint a[MAX_ROWS][WIDTH];
        for (idx k = tile.first; k < tile.end; k += DEPTHS) {
            int from = (k - tile.first) % WIDTH, depths = min(tile.end - k, (idx)DEPTHS),
                column = 0;
            for (int row = 0; row < (from ? 0 : ROWS); row++)
                vstore16(load_numbers(src, tile.row + row, k, min(tile.end - k, (idx)WIDTH)), 0,
                         a[row]);
            _Pragma("nounroll") for (; depths == DEPTHS && column + WIDTH <= tile.columns;
                                     column += WIDTH)
                add_across(a, from, weights, tile, column, WIDTH, k, DEPTHS, sums);
            _Pragma("nounroll") for (; column < tile.columns; column += WIDTH) add_across(
                a, from, weights, tile, column, min(tile.columns - column, WIDTH), k, depths, sums);
        }
    }
    _Pragma("nounroll") for (int row = 0; row < ROWS; row++) {
        _Pragma("nounroll") for (int column = 0; column < tile.columns; column += WIDTH)
            finish(task, tile, row, column, min(tile.columns - column, WIDTH),
                   vload16(0, sums[row] + column));
    }
}
