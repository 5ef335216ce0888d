/* A product of a few rows on a CPU. A work-item streams its columns' weights in several runs at
 * once, in the order of their memory. */
#pragma once

#include "common/factor.h"

#define ROWS SPEC(1)
/* A multiple of WIDTH. Runs of so many depths are summed apart, which keeps long sums accurate, and
 * have one scaling unless the weights are RAGGED. */
#define RUN_DEPTH SPEC(2)
/* Set if the weights suit nibble_rows.h. */
#define WHOLE_NIBBLES SPEC(3)

#define MAX_ROWS 4
#define MAX_COLUMNS 2048
/* Columns that lie along the depth are read so many at once, and otherwise so many depths. */
#define MAX_STREAMS 4
#define STREAMS(f) (ROWS == 1 && !is(f, SCALED | CENTRED) ? MAX_STREAMS : ROWS <= 2 ? 2 : 1)
#define DEPTHS 8
#define AHEAD_BYTES 1024

/* The weights, but for a scale that the sum of their run takes instead. */
INLINE Numbers unscaled(Factor f, Scaling of_run, idx line, idx k, int lanes) {
    if (is(f, RAGGED))
        return load_numbers(f, line, k, lanes);
    Scaling centring = {1.0f, of_run.zero_point};
    return first_lanes(numbers_of(f, read_factor(f, line, k, lanes, WIDTH), centring), lanes);
}

INLINE Numbers add_run(Factor f, Scaling of_run, Numbers run, Numbers total) {
    bool is_due = is(f, SCALED) && !is(f, RAGGED);
    return is_due ? multiply_add(run, as_uvec(of_run.scale), total) : add_numbers(run, total);
}

/* Src is read along the depth, whichever way it lies. */
INLINE void add_along(Factor src, Factor weights, Tile tile, int column,
                      uint sums[MAX_ROWS][MAX_COLUMNS]) {
#define EACH_SUM                                                                                   \
    UNROLLED(j, MAX_STREAMS, STREAMS(weights))                                                     \
        UNROLLED(i, MAX_ROWS, ROWS)
#define LINE(j) (tile.column + min(column + j, tile.columns - 1))
#define ADD_STEP(lanes)                                                                            \
    EACH_SUM {                                                                                     \
        if (i == 0 && !is_nibble(type_of(weights.traits)))                                         \
            prefetch_line(factor_address(weights, factor_offset(weights, LINE(j), k)) +            \
                          AHEAD_BYTES);                                                            \
        Numbers b = unscaled(weights, scalings[j], LINE(j), k, lanes);                             \
        runs[i][j] = multiply_add(load_numbers(src, tile.row + i, k, lanes), b, runs[i][j]);       \
    }
    Numbers totals[MAX_ROWS][MAX_STREAMS], runs[MAX_ROWS][MAX_STREAMS];
    Scaling scalings[MAX_STREAMS];
    EACH_SUM totals[i][j] = 0;
    for (idx k = tile.first, end; k < tile.end; k = end) {
        end = min((k & -RUN_DEPTH) + RUN_DEPTH, tile.end);
        EACH_SUM {
            runs[i][j] = 0;
            scalings[j] = scaling_at(weights, LINE(j), k, 1);
            prefetch_line(factor_address(weights, factor_offset(weights, LINE(j), k)) +
                          AHEAD_BYTES);
        }
        _Pragma("nounroll") for (; k + WIDTH <= end; k += WIDTH) ADD_STEP(WIDTH);
        if (RARELY(k < end))
            ADD_STEP(end - k);
        EACH_SUM totals[i][j] = add_run(weights, scalings[j], runs[i][j], totals[i][j]);
    }
    EACH_SUM sums[i][column + j] = sum_of_lanes(totals[i][j]);
}

/* `a` holds the numbers of src, of which those `from` an index on stand at `k`. */
INLINE void add_across(const uint a[MAX_ROWS][WIDTH], int from, Factor weights, Tile tile,
                       int column, int lanes, idx k, int depths, uint sums[MAX_ROWS][MAX_COLUMNS]) {
    idx line = tile.column + column;
    Numbers runs[MAX_ROWS] = {0, 0, 0, 0};
    Scaling scaling = scaling_at(weights, line, k, lanes);
    UNROLLED(n, DEPTHS, depths) {
        prefetch_line(factor_address(weights, factor_offset(weights, line, k + n + DEPTHS)));
        Numbers b = unscaled(weights, scaling, line, k + n, lanes);
        UNROLLED(i, MAX_ROWS, ROWS)
            runs[i] = multiply_add(a[i][from + n], b, runs[i]);
    }
    UNROLLED(i, MAX_ROWS, ROWS)
        vstore16(add_run(weights, scaling, runs[i], vload16(0, sums[i] + column)), 0,
                 sums[i] + column);
}

#include "nibble_rows.h"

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
    if (WHOLE_NIBBLES) {
        multiply_nibbles(src, weights, tile, sums);
    } else if (is(weights, ALONG_DEPTH)) {
        for (int column = 0; column < tile.columns; column += STREAMS(weights))
            add_along(src, weights, tile, column, sums);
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
