/* A product of a few rows on tensor cores. The weights lie along the depth, and go from memory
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

/* A tile has so many times 8 rows and 16 columns. */
#define ROW_BLOCKS SPEC(1)
#define COLUMN_BLOCKS SPEC(2)
/* In a load of weights: 1, 2 or 4, so that those of four work-items stay in one group. */
#define WORDS SPEC(3)
/* How many of those a work-item has in flight for each column. */
#define TURNS SPEC(8)
/* Set if the depth is no multiple of WIDTH. */
#define ENDS_IN_VECTOR SPEC(9)

#define BLOCK_ROWS 8
#define BLOCK_COLUMNS 16
#define MAX_ROW_BLOCKS 2
#define MAX_COLUMN_BLOCKS 2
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

/* A work-item's own: `pairs` pairs of depths from `k` on, if those are before `end`. */
typedef struct {
    idx k, end;
    int pairs;
} Share;

/* The work-item's two columns of each block. Those past the tile repeat its last. */
INLINE idx own_column(Tile tile, int n) {
    return tile.column + min(n * BLOCK_ROWS + team_lane() / QUAD, tile.columns - 1);
}

/* Zeros past `depths` elements of 16 bits. */
INLINE uint4 first_halves(uint4 words, idx depths) {
    int4 left = (int)min(depths, (idx)WIDTH) - (int4)(0, 2, 4, 6);
    return words & as_uint4(left > 1 ? -1 : left > 0 ? (int4)0xffff : 0);
}

INLINE uint4 read_depths(Factor f, idx line, idx k, idx end, int bytes) {
    uint4 words = 0;
    if (k < end)
        words = read_words(factor_address(f, factor_offset(f, line, k)), bytes).lo;
    return words;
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
        uint4 four = read_depths(src, row, k, share.end, VECTOR_BYTES);
        if (ENDS_IN_VECTOR)
            four = first_halves(four, share.end - k);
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

INLINE Column load_column(Factor f, idx line, Share share, idx group_k) {
    Column c = {read_depths(f, line, share.k, share.end, 4 * WORDS), 1.0f};
    if (size_of(type_of(f.traits)) == 2 && ENDS_IN_VECTOR)
        c.words = first_halves(c.words, share.end - share.k);
    if (is(f, SCALED) && group_k < share.end)
        c.scale = as_float(read_group(f, f.scales, &f.layout->scales, line, group_k));
    if (is(f, CENTRED) && group_k < share.end)
        c.zero_point = read_group(f, f.zero_points, &f.layout->zero_points, line, group_k);
    return c;
}

INLINE float4 multiply_pairs(Team team, int operand, uint4 a, const uint *b, float4 sums) {
    return as_float4(multiply_matrices(team, operand, a, (uint2)(b[0], b[1]), as_uint4(sums)));
}

/* A word of weights has `count` pairs. */
INLINE void add_turn(Team team, Factor src, Factor weights, Tile tile, Share share,
                     const Column *columns, int count, Sums *sums) {
    int operand = type_of(src.traits), type = type_of(weights.traits);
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

    EACH_FRAGMENT(j, MAX_COLUMN_BLOCKS, COLUMN_BLOCKS) {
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

/* Starts the loads of all TURNS before it waits for one. */
INLINE void add_turns(Team team, Factor src, Factor weights, Tile tile, idx k, int count,
                      Sums *sums) {
    int depths = 2 * count * WORDS, turn = WARPS * QUAD * depths;
    k += team_number() * QUAD * depths;
    Share shares[MAX_TURNS];
    Column columns[MAX_TURNS][2 * MAX_COLUMN_BLOCKS];
    UNROLLED(t, MAX_TURNS, TURNS) {
        shares[t] = (Share){k + t * turn + team_lane() % QUAD * depths, tile.end, count * WORDS};
        UNROLLED(n, 2 * MAX_COLUMN_BLOCKS, 2 * COLUMN_BLOCKS)
            columns[t][n] = load_column(weights, own_column(tile, n), shares[t], k + t * turn);
    }
    EACH_FRAGMENT(t, MAX_TURNS, TURNS)
    add_turn(team, src, weights, tile, shares[t], columns[t], count, sums);
}

/* Adds up the warps' sums, in their order. */
INLINE void write_out(const Task *task, Tile tile, const Sums *sums, local float *staged) {
    int columns = COLUMN_BLOCKS * BLOCK_COLUMNS, pitch = columns + SUMS_PADDING;
    int each = ROW_BLOCKS * BLOCK_ROWS * pitch;
    local float *own =
        staged + team_number() * each + team_lane() % QUAD * 2 * pitch + team_lane() / QUAD;
    UNROLLED(j, MAX_COLUMN_BLOCKS, COLUMN_BLOCKS)
        UNROLLED(i, MAX_ROW_BLOCKS, ROW_BLOCKS)
            UNROLLED(m, 4, 4)
                own[(i * BLOCK_ROWS + m % 2) * pitch + j * BLOCK_COLUMNS + m / 2 * BLOCK_ROWS] =
                    sums->blocks[j][i][m];
    barrier(CLK_LOCAL_MEM_FENCE);
    int first = get_local_id(0) * WIDTH, row = first >> log2_of(columns),
        column = first & (columns - 1);
    if (row >= tile.rows || column >= tile.columns)
        return;
    vec total = 0.0f;
    UNROLLED(warp, WARPS, WARPS) {
        const local float4 *from =
            (const local float4 *)(staged + warp * each + row * pitch + column);
        total += (vec)(from[0], from[1]);
    }
    finish(task, tile, row, column, min(tile.columns - column, WIDTH), as_uvec(total));
}

INLINE void multiply(const Task *task, const Tiling *tiling, local uchar *shared) {
    Tile tile = tile_of_group(tiling);
    if (tile.rows <= 0)
        return;
    Factor src = src_factor(task, tile.batch), weights = weights_factor(task, tile.batch);
    int count = pairs_in_word(type_of(weights.traits));
    Team team = join_team(shared);
    Sums sums = {0};
    _Pragma("nounroll") for (idx k = tile.first; k < tile.end;
                             k += TURNS * WARPS * QUAD * 2 * count * WORDS) {
        if (count == 4)
            add_turns(team, src, weights, tile, k, 4, &sums);
        else if (count == 2)
            add_turns(team, src, weights, tile, k, 2, &sums);
        else
            add_turns(team, src, weights, tile, k, 1, &sums);
    }
    write_out(task, tile, &sums, (local float *)(shared + UNIT_BYTES));
}
