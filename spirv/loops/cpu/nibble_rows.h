/* A few rows times 4-bit weights that lie along the depth. A vector of their words is expanded by
 * shifts that are the same in all lanes, so src is put in the order in which those yield values. */
#pragma once

#define NIBBLES 8
/* The depths in a vector of words, and the most that a tile may have. */
#define NIBBLE_STEP (NIBBLES * WIDTH)
#define MAX_NIBBLE_DEPTH 16384
#define NIBBLE_STREAMS (ROWS == 1 ? MAX_STREAMS : 2)

/* Within each step, vector n gets the depths that are nibble n of a word. */
INLINE void order_row(Factor src, idx row, Tile tile, vec *to) {
    _Pragma("nounroll") for (idx k = tile.first; k < tile.end; k += NIBBLE_STEP, to += NIBBLES) {
        vec parts[NIBBLES], next[NIBBLES];
        _Pragma("nounroll") for (int n = 0; n < NIBBLES; n++) parts[n] =
            as_vec(load_numbers(src, row, k + n * WIDTH, WIDTH));
        UNROLLED(round, 3, 3) {
            UNROLLED(n, NIBBLES / 2, NIBBLES / 2) {
                next[n] = (vec)(parts[2 * n].even, parts[2 * n + 1].even);
                next[n + NIBBLES / 2] = (vec)(parts[2 * n].odd, parts[2 * n + 1].odd);
            }
            UNROLLED(n, NIBBLES, NIBBLES)
                to[n] = parts[n] = next[n];
        }
    }
}

/* The whole of a tile whose depth and runs are multiples of NIBBLE_STEP. */
INLINE void multiply_nibbles(Factor src, Factor weights, Tile tile,
                             uint sums[MAX_ROWS][MAX_COLUMNS]) {
#define EACH_STREAM UNROLLED(j, MAX_STREAMS, NIBBLE_STREAMS)
#define EACH_ROW UNROLLED(i, MAX_ROWS, ROWS)
    vec ordered[MAX_ROWS][MAX_NIBBLE_DEPTH / WIDTH];
    _Pragma("nounroll") for (int row = 0; row < ROWS; row++)
        order_row(src, tile.row + row, tile, ordered[row]);
    _Pragma("nounroll") for (int column = 0; column < tile.columns; column += NIBBLE_STREAMS) {
        Numbers totals[MAX_ROWS][MAX_STREAMS];
        const global uchar *words[MAX_STREAMS];
        EACH_STREAM {
            words[j] = factor_address(weights, factor_offset(weights, LINE(j), tile.first));
            EACH_ROW
                totals[i][j] = 0;
        }
        idx ahead = NIBBLE_STREAMS * weights.layout->values.row / 2;
        _Pragma("nounroll") for (idx k = 0; k < tile.end - tile.first; k += NIBBLE_STEP) {
            EACH_STREAM {
                const global uchar *address = words[j] + (k >> 1);
                prefetch_line(address + ahead);
                uvec bits = read_words_at(address);
                Scaling scaling = scaling_at(weights, LINE(j), tile.first + k, 1);
                Numbers runs[MAX_ROWS] = {0, 0, 0, 0};
                UNROLLED(n, NIBBLES, NIBBLES) {
                    Scaling centring = {1.0f, scaling.zero_point};
                    Numbers b = numbers_of(weights, bits << (28 - 4 * n), centring);
                    EACH_ROW
                        runs[i] = multiply_add(as_uvec(ordered[i][(k >> 4) + n]), b, runs[i]);
                }
                EACH_ROW
                    totals[i][j] = add_run(weights, scaling, runs[i], totals[i][j]);
            }
        }
        EACH_STREAM EACH_ROW sums[i][column + j] = sum_of_lanes(totals[i][j]);
    }
}
