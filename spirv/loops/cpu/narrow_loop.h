/* A product of floats with a few rows, whose factors are gathered along the depth. A panel would be
 * packed for next to nothing, so lanes run along the depth instead, and are added up at the end.
 * The columns are read in place, and their runs have at least WIDTH depths. */
#pragma once

#include "gathering.h"

#define ROWS SPEC(3)

#define MAX_ROWS 4
#define MAX_COLUMNS 512
#define BLOCK_DEPTH 1024
#define PITCH (BLOCK_DEPTH + WIDTH)
/* The columns that are multiplied together. */
#define MAX_AT_ONCE 2
#define AT_ONCE (ROWS < MAX_ROWS ? MAX_AT_ONCE : 1)
#define EACH_COLUMN UNROLLED(j, MAX_AT_ONCE, AT_ONCE)
#define EACH_SUM EACH_COLUMN UNROLLED(i, MAX_ROWS, ROWS)

/* One run of each column, whose weights are at `rows`. Only the `inside` ones are read. */
INLINE void add_run(Factor f, const idx *offsets, const bool *inside, int length, const float *rows,
                    vec parts[MAX_ROWS][MAX_AT_ONCE]) {
    int type = type_of(f.traits), n = 0;
    vec x[MAX_AT_ONCE];
    if (is(f, WHOLE) && !RARELY(!inside[0] || !inside[AT_ONCE - 1])) {
        _Pragma("nounroll") for (; n + WIDTH <= length; n += WIDTH) {
            EACH_COLUMN x[j] =
                decode(type, read_run(size_of(type), factor_address(f, offsets[j] + n), WIDTH));
            EACH_SUM parts[i][j] = fma(vload16(0, rows + i * PITCH + n), x[j], parts[i][j]);
        }
    }
    _Pragma("nounroll") for (; n < length; n += WIDTH) {
        int lanes = min(length - n, WIDTH);
        EACH_COLUMN {
            uvec bits = inside[j] ? read_gathered(f, offsets[j] + n * lane_step(f), lanes) : 0;
            x[j] = decode(type, first_lanes(bits, lanes));
        }
        EACH_SUM {
            uvec weights = first_lanes(as_uvec(vload16(0, rows + i * PITCH + n)), lanes);
            parts[i][j] = fma(as_vec(weights), x[j], parts[i][j]);
        }
    }
}

/* The runs that a block of the depth is made of. */
typedef struct {
    Share shares[BLOCK_DEPTH / WIDTH + 2];
    int count;
} Runs;

INLINE void find_runs(Factor f, idx k, idx end, Runs *runs) {
    for (runs->count = 0; k < end; runs->count++) {
        Share share = share_of(f.gather, f.traits, true, k);
        k += share.left = min(share.left, end - k);
        runs->shares[runs->count] = share;
    }
}

INLINE void add_columns(Factor f, Tile tile, int column, const Runs *runs, const float *rows,
                        float *sums) {
    Share columns[MAX_AT_ONCE];
    vec parts[MAX_ROWS][MAX_AT_ONCE];
    EACH_COLUMN columns[j] =
        share_of(f.gather, f.traits, false, tile.column + min(column + j, tile.columns - 1));
    EACH_SUM parts[i][j] = 0.0f;
    _Pragma("nounroll") for (const Share *run = runs->shares; run < runs->shares + runs->count;
                             run++) {
        idx offsets[MAX_AT_ONCE];
        bool inside[MAX_AT_ONCE];
        EACH_COLUMN {
            offsets[j] = f.start + run->offset + columns[j].offset;
            inside[j] = is_in_image(f.gather, f.traits, run, columns + j);
        }
        add_run(f, offsets, inside, run->left, rows, parts);
        rows += run->left;
    }
    EACH_SUM sums[i * MAX_COLUMNS + column + j] += as_float(sum_of_lanes(as_uvec(parts[i][j])));
}

INLINE void multiply(const Task *task, const Tiling *tiling) {
    Tile tile = tile_of_group(tiling);
    if (tile.rows <= 0)
        return;
    Factor src = src_factor(task, tile.batch), weights = weights_factor(task, tile.batch);
    float rows[MAX_ROWS * PITCH] __attribute__((aligned(64))), sums[MAX_ROWS * MAX_COLUMNS] = {0};
    Runs runs;
    for (idx k = tile.first; k < tile.end; k += BLOCK_DEPTH) {
        idx end = min(k + BLOCK_DEPTH, tile.end);
        gather_rows(src, true, 0, ROWS, k, end, rows, PITCH * sizeof(*rows));
        find_runs(weights, k, end, &runs);
        _Pragma("nounroll") for (int column = 0; column < tile.columns; column += AT_ONCE)
            add_columns(weights, tile, column, &runs, rows, sums);
    }
    _Pragma("nounroll") for (int row = 0; row < ROWS; row++) {
        _Pragma("nounroll") for (int column = 0; column < tile.columns; column += WIDTH)
            finish(task, tile, row, column, min(tile.columns - column, WIDTH),
                   as_uvec(vload16(0, sums + row * MAX_COLUMNS + column)));
    }
}
