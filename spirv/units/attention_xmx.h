/* Attention's unit on Intel's GPUs with XMX. A lane has one own line, as a column of the products,
 * and sub-groups share lines. Two quads make a fragment. */
#pragma once

#include "common/attention.h"

#include "arch/xe/matrix.h"

#define SHARERS SPEC(3)

#define OWN 1
#define MAX_OWN 1
#define MAX_SHARERS 8
#define MAX_QUADS 4
#define MAX_SUM_QUADS 8
#define OPERAND_SIZE 2
#define DEPTH_MULTIPLE 16
#define FRAGMENT 8

#include <attention_cells.h>

typedef struct {
    local uchar *exchange;
#ifndef ON_XE
    Team team;
#endif
} Unit;

#ifdef ON_XE
#define TEAM_OF(unit) 0
#else
#define TEAM_OF(unit) (unit)->team
#endif

INLINE void start_unit(Unit *unit, local uchar *memory) {
    unit->exchange = memory + UNIT_BYTES;
#ifndef ON_XE
    unit->team = join_team(memory);
#endif
}

INLINE int own_slot(void) {
    return (team_number() >> log2_of(SHARERS)) * SUB_GROUP + team_lane();
}

INLINE int own_sharer(void) {
    return team_number() & (SHARERS - 1);
}

INLINE int4 sum_columns(int q, int quads) {
    return (own_sharer() * quads + q) * QUAD + QUAD_IDS;
}

INLINE int4 cell_lines(int q) {
    return sum_columns(q, QUADS);
}

#include "attention_exchange.h"

INLINE void multiply_into(Unit *unit, float4 *quads, RowShares a, const local uchar *own) {
    int8 b = (int8)(((const local int4 *)own)[0], ((const local int4 *)own)[1]);
    uint8 sums = as_uint8((vec)(quads[0], quads[1]));
    vec x = as_vec(multiply_matrices(TEAM_OF(unit), HALF_TYPE, a, b, sums));
    quads[0] = x.lo;
    quads[1] = x.hi;
}

INLINE void score(Unit *unit, Cells *cells, Panel own, Panel streamed) {
    UNROLLED(q, MAX_QUADS, QUADS)
        cells->x[0][q] = 0.0f;
    _Pragma("nounroll") for (int column = 0; column < own.width; column += DEPTH_MULTIPLE) {
        EACH_FRAGMENT(f, MAX_QUADS / 2, QUADS / 2) {
            RowShares a;
            UNROLLED(row, FRAGMENT, FRAGMENT) {
                const local uchar *line = place_in(streamed, cell_lines(2 * f).s0 + row, column);
                a[row] = ((const local RowShare *)line)[team_lane()];
            }
            multiply_into(unit, cells->x[0] + 2 * f, a, place_in(own, own_slot(), column));
        }
    }
}

/* The rows of the instruction are columns of the panel, and a lane's share of them its lines. */
INLINE RowShares turned_rows(Panel panel, int line, int column) {
#if SUB_GROUP == 16
    return *(const local short8 *)place_in(panel, line + team_lane(), column);
#else
    ushort8 first = *(const local ushort8 *)place_in(panel, line + 2 * team_lane(), column);
    ushort8 second = *(const local ushort8 *)place_in(panel, line + 2 * team_lane() + 1, column);
    return as_int8(convert_uint8(first) | convert_uint8(second) << 16);
#endif
}

INLINE void accumulate(Unit *unit, Sums *sums, int quads, const Cells *cells, Panel streamed,
                       int column) {
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED(q, MAX_QUADS, QUADS)
        *(local uint2 *)(cells_of(unit, 0) + cell_lines(q).s0 * OPERAND_SIZE) =
            round_quad(cells->x[0][q]);
    barrier(CLK_LOCAL_MEM_FENCE);
    _Pragma("nounroll") for (int line = 0; line < STEP; line += DEPTH_MULTIPLE) {
        EACH_FRAGMENT(f, MAX_SUM_QUADS / 2, quads / 2) {
            int from = min(column + sum_columns(2 * f, quads).s0, streamed.width - FRAGMENT);
            multiply_into(unit, sums->x[0] + 2 * f, turned_rows(streamed, line, from),
                          cells_of(unit, 0) + line * OPERAND_SIZE);
        }
    }
}
