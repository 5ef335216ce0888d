/* A product of a few rows on tensor cores. The weights go from memory
 * straight to the registers of the instruction's larger operand. Each work-item multiplies the
 * depths that its load brings, as their order is of no account. The warps share out the depth. */
#pragma once

#include "common/factor.h"
#ifdef __NVPTX__
#include "arch/sm80/matrix.h"
#else
#include "arch/emulated/sm80.h"
#endif
#include "units/mma_codes.h"

#include "few_rows_words.h"

/* A tile has so many times 8 rows and 16 columns. */
#define ROW_BLOCKS SPEC(1)
#define COLUMN_BLOCKS SPEC(2)
/* In a load of weights: 1, 2 or 4, so that those of four work-items stay in one group. */
#define WORDS SPEC(3)
/* How many of those a work-item has in flight for each column. */
#define TURNS SPEC(8)
/* Set if the depth ends within a vector of src. */
#define ENDS_IN_VECTOR SPEC(9)

#define BLOCK_ROWS 8
#define BLOCK_COLUMNS 16
#define MAX_ROW_BLOCKS 2
#define MAX_COLUMN_BLOCKS (COLUMNS_ACROSS / 2)
#define MAX_WORDS 4
#define MAX_TURNS 4
#define MAX_PAIRS 16
#define WARPS (GROUP_SIZE / WARP)
#define QUAD 4
/* Words after each row of sums. */
#define SUMS_PADDING 4

typedef struct {
    float4 blocks[MAX_COLUMN_BLOCKS][MAX_ROW_BLOCKS];
} Sums;

/* A work-item's own: `pairs` words of src from depth `k` on, if those are before `end`, for
 * so many `blocks` of columns. */
typedef struct {
    idx k, end;
    int pairs, blocks;
} Share;

/* Within the tile. The work-item has two columns of each block, and `n` counts them all. */
INLINE int own_column(Factor weights, int n) {
    int line = team_lane() / QUAD;
    return is(weights, ALONG_DEPTH) ? n * BLOCK_ROWS + line : line * COLUMNS_ACROSS + n;
}

/* `count` is a constant here, so that `pairs` stays in registers. */
INLINE void match_src(const uint words[MAX_PAIRS], int count, uint pairs[MAX_PAIRS]) {
    UNROLLED(n, MAX_PAIRS, MAX_PAIRS)
        pairs[n] = matching_pair(words + n / count * count, count, n % count);
}

INLINE void load_src(Factor src, idx row, Share share, int count, uint pairs[MAX_PAIRS]) {
    uint words[MAX_PAIRS] = {0};
    UNROLLED(n, MAX_PAIRS / 4, (share.pairs + 3) / 4) {
        idx k = share.k + n * WIDTH;
        uint4 four = read_along(src, row, k, share.end, VECTOR_BYTES);
        if (ENDS_IN_VECTOR)
            four = first_bytes(four, valid_bytes(src, share.end - k));
        UNROLLED(i, 4, 4)
            words[4 * n + i] = four[i];
    }
    match_src(words, count, pairs);
}

INLINE uint read_group(Factor f, const global uchar *data, const Grouped *where, idx line, idx k) {
    return read_grouped(f, data, where, line, k, 1).s0;
}

/* What the weights of one column need in one turn. */
typedef struct {
    uint4 words;
    float scale;
    int zero_point;
} Column;

INLINE Column column_of(Factor f, uint4 words, idx line, Share share, idx group_k) {
    Column c = {is(f, FLIPPED) ? words ^ 0x80808080 : words, 1.0f};
    /* The zeros of src take care of integers. */
    if (size_of(type_of(f.traits)) == 2 && (ENDS_IN_VECTOR || !is(f, ALONG_DEPTH)))
        c.words = first_bytes(words, valid_bytes(f, share.end - share.k));
    if (is(f, SCALED) && group_k < share.end)
        c.scale = as_float(read_group(f, f.scales, &f.layout->scales, line, group_k));
    if (is(f, CENTRED) && group_k < share.end)
        c.zero_point = read_group(f, f.zero_points, &f.layout->zero_points, line, group_k);
    return c;
}

/* Those past the tile repeat others. */
INLINE void load_columns(Factor f, Tile tile, Share share, idx group_k, Column *columns) {
    uint4 across[COLUMNS_ACROSS] = {0};
    int first = own_column(f, 0) < tile.columns ? own_column(f, 0) : 0;
    if (!is(f, ALONG_DEPTH))
        read_across(f, tile.column + first, tile.columns - first, share.k, share.end, across);
    UNROLLED(n, 2 * MAX_COLUMN_BLOCKS, 2 * share.blocks) {
        idx line = tile.column + min(own_column(f, n), tile.columns - 1);
        uint4 words =
            is(f, ALONG_DEPTH) ? read_along(f, line, share.k, share.end, 4 * WORDS) : across[n];
        columns[n] = column_of(f, words, line, share, group_k);
    }
}

/* Exact sums keep their bits in the floats. */
INLINE float4 multiply_pairs(Team team, int operand, uint4 a, const uint *b, float4 sums) {
    uint2 words = (uint2)(b[0], b[1]);
    return as_float4(operand == U8 ? multiply_by_unsigned(team, a, words, as_uint4(sums))
                                   : multiply_matrices(team, operand, a, words, as_uint4(sums)));
}

/* A word of weights meets `count` of src. */
INLINE void add_turn(Team team, Factor src, Factor weights, Tile tile, Share share,
                     const Column *columns, int count, Sums *sums) {
    int operand = type_of(src.traits), type = INTEGER ? operand : type_of(weights.traits);
    uint b[MAX_ROW_BLOCKS][MAX_PAIRS];
    UNROLLED(i, MAX_ROW_BLOCKS, ROW_BLOCKS) {
        int row = min(i * BLOCK_ROWS + team_lane() / QUAD, tile.rows - 1);
        load_src(src, tile.row + row, share, count, b[i]);
    }
    /* These take off what a zero point has beyond the weights' type. */
    float4 row_sums[MAX_ROW_BLOCKS] = {0.0f, 0.0f};
    uint ones = (operand == F16 ? 0x3c00 : 0x3f80) * BOTH_HALVES;
    EACH_FRAGMENT(i, MAX_ROW_BLOCKS, is(weights, CENTRED) ? ROW_BLOCKS : 0) {
        EACH_FRAGMENT(n, 2 * count, share.pairs / 2)
        row_sums[i] = multiply_pairs(team, operand, ones, b[i] + 2 * n, row_sums[i]);
    }

    EACH_FRAGMENT(j, MAX_COLUMN_BLOCKS, share.blocks) {
        Column own[] = {columns[2 * j], columns[2 * j + 1]};
        int held[] = {held_zero_point(type, own[0].zero_point),
                      held_zero_point(type, own[1].zero_point)};
        float4 parts[MAX_ROW_BLOCKS];
        UNROLLED(i, MAX_ROW_BLOCKS, MAX_ROW_BLOCKS)
            parts[i] = is(weights, SCALED | CENTRED) ? 0.0f : sums->blocks[j][i];
        EACH_FRAGMENT(n, 2 * count, share.pairs / 2) {
            uint4 a;
            UNROLLED(m, 4, 4) {
                int pair = 2 * n + m / 2;
                a[m] = expand_pair(type, operand, own[m % 2].words[pair / count], pair % count,
                                   zero_pair(type, operand, held[m % 2]), is(weights, CENTRED));
            }
            EACH_FRAGMENT(i, MAX_ROW_BLOCKS, ROW_BLOCKS)
            parts[i] = multiply_pairs(team, operand, a, b[i] + 2 * n, parts[i]);
        }
        float4 scales = ((float2)(own[0].scale, own[1].scale)).xxyy;
        float4 beyond =
            convert_float4(((int2)(own[0].zero_point - held[0], own[1].zero_point - held[1])).xxyy);
        UNROLLED(i, MAX_ROW_BLOCKS, ROW_BLOCKS) {
            if (is(weights, CENTRED))
                parts[i] = beyond == 0.0f ? parts[i] : fma(-beyond, row_sums[i], parts[i]);
            sums->blocks[j][i] = is(weights, SCALED | CENTRED)
                                     ? fma(parts[i], scales, sums->blocks[j][i])
                                     : parts[i];
        }
    }
}

/* Of a work-item, in one turn. */
INLINE int own_depths(Factor weights) {
    return 2 * pairs_in_word(type_of(weights.traits)) * WORDS;
}

/* Says what the planner holds to, which keeps the binary small. */
INLINE Factor in_turn(Factor weights, int turn, int count) {
    weights.traits |= count == 4 ? ALONG_DEPTH | WHOLE : turn ? ALONG_DEPTH : 0;
    return weights;
}

/* Starts the loads of all TURNS before it waits for one. */
INLINE void add_turns(Team team, Factor src, Factor weights, Tile tile, idx k, int count,
                      Sums *sums) {
    int depths = own_depths(weights), turn = WARPS * QUAD * depths;
    k += team_number() * QUAD * depths;
    Share shares[MAX_TURNS];
    Column columns[MAX_TURNS][2 * MAX_COLUMN_BLOCKS];
    UNROLLED(t, MAX_TURNS, TURNS) {
        /* TURNS times COLUMN_BLOCKS is at most MAX_TURNS. */
        shares[t] = (Share){k + t * turn + team_lane() % QUAD * depths, tile.end, count * WORDS,
                            min(COLUMN_BLOCKS, MAX_TURNS / (t + 1))};
        load_columns(in_turn(weights, t, count), tile, shares[t], k + t * turn, columns[t]);
    }
    EACH_FRAGMENT(t, MAX_TURNS, TURNS)
    add_turn(team, src, in_turn(weights, t, count), tile, shares[t], columns[t], count, sums);
}

/* Adds up the warps' sums, in their order. */
INLINE void write_out(const Task *task, Factor weights, Tile tile, const Sums *sums,
                      local float *staged) {
    int columns = COLUMN_BLOCKS * BLOCK_COLUMNS, pitch = columns + SUMS_PADDING;
    int each = ROW_BLOCKS * BLOCK_ROWS * pitch;
    local float *own = staged + team_number() * each + team_lane() % QUAD * 2 * pitch;
    UNROLLED(j, MAX_COLUMN_BLOCKS, COLUMN_BLOCKS)
        UNROLLED(i, MAX_ROW_BLOCKS, ROW_BLOCKS)
            UNROLLED(m, 4, 4)
                own[(i * BLOCK_ROWS + m % 2) * pitch + own_column(weights, 2 * j + m / 2)] =
                    sums->blocks[j][i][m];
    barrier(CLK_LOCAL_MEM_FENCE);
    int first = get_local_id(0) * WIDTH, row = first >> log2_of(columns),
        column = first & (columns - 1);
    if (row >= tile.rows || column >= tile.columns)
        return;
    Numbers total = 0;
    UNROLLED(warp, WARPS, WARPS) {
        const local float4 *from =
            (const local float4 *)(staged + warp * each + row * pitch + column);
        total = add_numbers(total, as_uvec((vec)(from[0], from[1])));
    }
    finish(task, tile, row, column, min(tile.columns - column, WIDTH), total);
}

INLINE void multiply(const Task *task, const Tiling *tiling, local uchar *shared) {
    Tile tile = tile_of_group(tiling);
    if (tile.rows <= 0)
        return;
    Factor src = src_factor(task, tile.batch), weights = weights_factor(task, tile.batch);
    int count = INTEGER ? 1 : pairs_in_word(type_of(weights.traits));
    Team team = join_team(shared);
    Sums sums = {0};
    _Pragma("nounroll") for (idx k = tile.first; k < tile.end;
                             k += TURNS * WARPS * QUAD * own_depths(weights)) {
        if (count == 4)
            add_turns(team, src, weights, tile, k, 4, &sums);
        else if (count == 2)
            add_turns(team, src, weights, tile, k, 2, &sums);
        else
            add_turns(team, src, weights, tile, k, 1, &sums);
    }
    write_out(task, weights, tile, &sums, (local float *)(shared + UNIT_BYTES));
}
