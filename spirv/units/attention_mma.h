/* Attention's unit on NVIDIA's GPUs from sm_80. Each warp has one or two fragments of own lines,
 * whose weights go from one product to the next in its registers. */
#pragma once

#define OWN SPEC(1)

#define MAX_OWN 4
#define MAX_QUADS 4
#define OPERAND_SIZE 2
#define DEPTH_MULTIPLE 16
#define EXCHANGE_BYTES 0

#include "attention_warp.h"
#include <attention_panel.h>

typedef struct {
    Team team;
} Unit;

INLINE void start_unit(Unit *unit, local uchar *memory) {
    unit->team = join_team(memory);
}

INLINE int own_slot(void) {
    return (uint)get_local_id(0) / SHARERS;
}

INLINE int own_line(int i) {
    return own_slot() + i * SLOTS;
}

INLINE int4 sum_columns(int q, int quads) {
    return cell_lines(q);
}

INLINE void share(Unit *unit, float *values, bool adds) {
    share_in_warp(unit->team, values, adds);
}

INLINE void multiply_into(Unit *unit, float4 *upper, float4 *lower, uint4 a, uint4 b) {
    uint4 left = as_uint4((float4)(upper->lo, lower->lo));
    uint4 right = as_uint4((float4)(upper->hi, lower->hi));
    left = multiply_matrices(unit->team, HALF_TYPE, a, b.lo, left);
    right = multiply_matrices(unit->team, HALF_TYPE, a, b.hi, right);
    *upper = as_float4((uint4)(left.lo, right.lo));
    *lower = as_float4((uint4)(left.hi, right.hi));
}

INLINE void score(Unit *unit, Cells *cells, Panel own, Panel streamed) {
    int row = team_lane() % 8, odd = team_lane() / 8 % 2, late = team_lane() / 16;
    const local uchar *a_rows = place_in(own, team_number() * 8 + odd * SLOTS + row, late * 8);
    const local uchar *b_rows = place_in(streamed, late * 8 + row, odd * 8);
    Panel a_panel = {(local uchar *)a_rows, own.width};
    Panel b_panel = {(local uchar *)b_rows, streamed.width};
    UNROLLED(q, MAX_QUADS, MAX_QUADS)
        UNROLLED(i, MAX_OWN, MAX_OWN)
            cells->x[i][q] = 0.0f;
    EACH_FRAGMENT(k, MAX_WIDTH / FRAGMENT, own.width / FRAGMENT) {
        uint4 a[MAX_OWN / 2];
        EACH_FRAGMENT(m, MAX_OWN / 2, OWN / 2) {
            a[m] = load_matrices(unit->team, place_in(a_panel, 2 * m * SLOTS, k * FRAGMENT), false);
        }
        EACH_FRAGMENT(q, MAX_QUADS, QUADS) {
            uint4 b =
                load_matrices(unit->team, place_in(b_panel, q * FRAGMENT, k * FRAGMENT), false);
            EACH_FRAGMENT(m, MAX_OWN / 2, OWN / 2) {
                multiply_into(unit, &cells->x[2 * m][q], &cells->x[2 * m + 1][q], a[m], b);
            }
        }
    }
}

INLINE void accumulate(Unit *unit, Sums *sums, int quads, const Cells *cells, Panel streamed,
                       int column) {
    streamed.data = place_in(streamed, team_lane() % 16, column + team_lane() / 16 * 8);
    EACH_FRAGMENT(k, MAX_QUADS, QUADS) {
        uint4 a[MAX_OWN / 2];
        UNROLLED(m, MAX_OWN / 2, OWN / 2)
            a[m] = round_fragment(cells->x[2 * m][k], cells->x[2 * m + 1][k]);
        EACH_FRAGMENT(q, MAX_SUM_QUADS, quads) {
            uint4 b =
                load_matrices(unit->team, place_in(streamed, k * FRAGMENT, q * FRAGMENT), true);
            EACH_FRAGMENT(m, MAX_OWN / 2, OWN / 2) {
                multiply_into(unit, &sums->x[2 * m][q], &sums->x[2 * m + 1][q], a[m], b);
            }
        }
    }
}
