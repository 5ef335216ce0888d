/* The unit of NVIDIA's GPUs from sm_80: each warp has up to 4 by 4 fragments of 16 by 16 sums.
 * Slices of 16-bit operands may lie either way, and the rows of others are lines. */
#pragma once

#ifdef __NVPTX__
#include "arch/sm80/matrix.h"
#else
#include "arch/emulated/sm80.h"
#endif
#include <slice.h>

/* How many warps lie above one another, a power of two. */
#define TEAMS_DOWN SPEC(12)

#define FRAGMENT 16
#define FRAGMENT_BYTES 32
#define MAX_PASSES 4
#define MAX_ACROSS 4
#define MAX_ROUNDS 4
#define ROUNDS (STEP_DEPTH * OPERAND_SIZE / FRAGMENT_BYTES)
#define PASS_ROWS (TEAMS_DOWN * FRAGMENT)
#define WARP_COLUMNS (TILE_COLUMNS * TEAMS_DOWN / (GROUP_SIZE / WARP))
#define FRAGMENTS_DOWN (TILE_ROWS >> log2_of(PASS_ROWS))
#define FRAGMENTS_ACROSS (WARP_COLUMNS / FRAGMENT)

typedef struct {
    uint4 halves[MAX_PASSES][MAX_ACROSS][2];
    Team team;
} Sums;

INLINE int warp_row(void) {
    return (team_number() & (TEAMS_DOWN - 1)) * FRAGMENT;
}

INLINE int warp_column(void) {
    return (team_number() >> log2_of(TEAMS_DOWN)) * WARP_COLUMNS;
}

INLINE void start_sums(Sums *sums, local uchar *memory) {
    sums->team = join_team(memory);
    UNROLLED(i, MAX_PASSES, MAX_PASSES)
        UNROLLED(j, MAX_ACROSS, MAX_ACROSS)
            sums->halves[i][j][0] = sums->halves[i][j][1] = 0;
}

/* The quarters of 16 lines by 32 bytes, as multiply_matrices takes src or two halves of weights. */
INLINE uint4 load_fragment(Team team, Slice s, int line, int k, bool is_src) {
    int quarter = team_lane() / 8, row = team_lane() % 8;
    line += 8 * (is_src ? quarter % 2 : quarter / 2) + (s.by_lines ? row : 0);
    k += (16 >> log2_of(OPERAND_SIZE)) * (is_src ? quarter / 2 : quarter % 2) +
         (s.by_lines ? 0 : row);
    uint4 words = load_matrices(team, place_in(s, line, k), !s.by_lines);
    UNROLLED(n, 4, OPERAND_TYPE == F32 ? 4 : 0)
        words[n] = round_to_tf32(words[n]);
    return words;
}

INLINE void multiply_slices(Sums *sums, Slice src, Slice weights, int round) {
    int k = round * FRAGMENT_BYTES >> log2_of(OPERAND_SIZE);
    uint4 b[MAX_ACROSS];
    EACH_FRAGMENT(j, MAX_ACROSS, FRAGMENTS_ACROSS)
    b[j] = load_fragment(sums->team, weights, warp_column() + j * FRAGMENT, k, false);
    EACH_FRAGMENT(i, MAX_PASSES, FRAGMENTS_DOWN) {
        uint4 a = load_fragment(sums->team, src, warp_row() + i * PASS_ROWS, k, true);
        EACH_FRAGMENT(j, MAX_ACROSS, FRAGMENTS_ACROSS) {
            uint4 *halves = sums->halves[i][j];
            halves[0] = multiply_matrices(sums->team, OPERAND_TYPE, a, b[j].lo, halves[0]);
            halves[1] = multiply_matrices(sums->team, OPERAND_TYPE, a, b[j].hi, halves[1]);
        }
    }
}

INLINE void unload(const Sums *sums, int pass, local uint *to, int pitch) {
    to += (warp_row() + team_lane() / 4) * pitch + warp_column() + team_lane() % 4 * 2;
    EACH_FRAGMENT(j, MAX_ACROSS, FRAGMENTS_ACROSS)
    UNROLLED(n, 2, 2) {
        local uint *at = to + j * FRAGMENT + n * 8;
        *(local uint2 *)at = sums->halves[pass][j][n].lo;
        *(local uint2 *)(at + 8 * pitch) = sums->halves[pass][j][n].hi;
    }
}
