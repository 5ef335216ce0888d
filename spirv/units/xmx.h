/* The unit of Intel's GPUs with XMX: each sub-group has up to 4 by 2 fragments, of 8 rows by one
 * column a lane. The rows of both slices are lines. */
#pragma once

#include "arch/xe/matrix.h"
#include <slice.h>

/* How many sub-groups lie above one another, a power of two. */
#define TEAMS_DOWN SPEC(12)

#define FRAGMENT 8
#define FRAGMENT_BYTES 32
#define MAX_PASSES 4
#define MAX_ACROSS 2
#define PASS_ROWS (TEAMS_DOWN * FRAGMENT)
#define FRAGMENTS_DOWN (TILE_ROWS / PASS_ROWS)
#define FRAGMENTS_ACROSS (TILE_COLUMNS * TEAMS_DOWN / GROUP_SIZE)

typedef struct {
    uint8 fragments[MAX_PASSES][MAX_ACROSS];
    Team team;
} Sums;

INLINE int team_row(void) {
    return team_number() % TEAMS_DOWN * FRAGMENT;
}

INLINE int own_column(int fragment) {
    int first = team_number() / TEAMS_DOWN * FRAGMENTS_ACROSS;
    return (first + fragment) * SUB_GROUP + team_lane();
}

INLINE void start_sums(Sums *sums, local uchar *memory) {
    sums->team = join_team(memory);
    UNROLLED(i, MAX_PASSES, MAX_PASSES)
        UNROLLED(j, MAX_ACROSS, MAX_ACROSS)
            sums->fragments[i][j] = 0;
}

INLINE void multiply_slices(Sums *sums, Slice src, Slice weights) {
    _Pragma("nounroll") for (int k = 0; k < STEP_DEPTH; k += FRAGMENT_BYTES / OPERAND_SIZE) {
        int8 b[MAX_ACROSS];
        EACH_FRAGMENT(j, MAX_ACROSS, FRAGMENTS_ACROSS) {
            const local int4 *column = (const local int4 *)place_in(weights, own_column(j), k);
            b[j] = (int8)(column[0], column[1]);
        }
        EACH_FRAGMENT(i, MAX_PASSES, FRAGMENTS_DOWN) {
            RowShares a;
            UNROLLED(row, FRAGMENT, FRAGMENT) {
                const local uchar *at = place_in(src, i * PASS_ROWS + team_row() + row, k);
                a[row] = ((const local RowShare *)at)[team_lane()];
            }
            EACH_FRAGMENT(j, MAX_ACROSS, FRAGMENTS_ACROSS)
            sums->fragments[i][j] =
                multiply_matrices(sums->team, OPERAND_TYPE, a, b[j], sums->fragments[i][j]);
        }
    }
}

INLINE void unload(const Sums *sums, int pass, local uint *to, int pitch) {
    EACH_FRAGMENT(j, MAX_ACROSS, FRAGMENTS_ACROSS)
    UNROLLED(row, FRAGMENT, FRAGMENT)
        to[(team_row() + row) * pitch + own_column(j)] = sums->fragments[pass][j][row];
}
