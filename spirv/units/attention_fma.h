/* Attention's unit on any GPU, in f32. Neighbours share lines, and each has one quad of cells. */
#pragma once

#include "common/attention.h"
#if __CUDA_ARCH__ >= 800
#include "arch/sm80/matrix.h"
#else
#define UNIT_BYTES 0
#endif

#define OWN SPEC(1)
#define SHARERS SPEC(3)

#define MAX_OWN 4
#define MAX_SHARERS 16
#define MAX_QUADS 1
#define MAX_SUM_QUADS 4
#define OPERAND_SIZE 4
#define DEPTH_MULTIPLE 8

typedef struct {
    local uchar *exchange;
} Unit;

INLINE void start_unit(Unit *unit, local uchar *memory) {
    unit->exchange = memory;
}

INLINE int own_slot(void) {
    return (uint)get_local_id(0) >> log2_of(SHARERS);
}

INLINE int own_sharer(void) {
    return (uint)get_local_id(0) & (SHARERS - 1);
}

INLINE int4 cell_lines(int q) {
    return own_sharer() + (int4)(0, 1, 2, 3) * SHARERS;
}

#include "attention_exchange.h"

INLINE int4 sum_columns(int q, int quads) {
    return (q * SHARERS + own_sharer()) * QUAD + QUAD_IDS;
}

INLINE float4 quad_in(Panel panel, int line, int column) {
    return *(const local float4 *)place_in(panel, line, column);
}

INLINE void score(Unit *unit, Cells *cells, Panel own, Panel streamed) {
    EACH_OWN(i)
    cells->x[i][0] = 0.0f;
    _Pragma("nounroll") for (int start = 0; start < own.width; start += DEPTH_MULTIPLE) {
        UNROLLED(round, DEPTH_MULTIPLE / QUAD, DEPTH_MULTIPLE) {
            int column = start + round * QUAD;
            float4 b[QUAD];
            UNROLLED(n, QUAD, QUAD)
                b[n] = quad_in(streamed, cell_lines(0)[n], column);
            EACH_OWN(i) {
                float4 a = quad_in(own, own_line(i), column);
                UNROLLED(k, QUAD, QUAD)
                    cells->x[i][0] = fma((float4)a[k], (float4)(b[0][k], b[1][k], b[2][k], b[3][k]),
                                         cells->x[i][0]);
            }
        }
    }
}

INLINE void accumulate(Unit *unit, Sums *sums, int quads, const Cells *cells, Panel streamed,
                       int column) {
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_OWN(i)
    UNROLLED(n, QUAD, QUAD)
        ((local float *)cells_of(unit, i))[cell_lines(0)[n]] = cells->x[i][0][n];
    barrier(CLK_LOCAL_MEM_FENCE);
    _Pragma("nounroll") for (int line = 0; line < STEP; line += QUAD) {
        float4 a[MAX_OWN];
        EACH_OWN(i)
        a[i] = *(const local float4 *)(cells_of(unit, i) + line * sizeof(float));
        UNROLLED(q, MAX_SUM_QUADS, quads) {
            int from = min(column + sum_columns(q, quads).s0, streamed.width - QUAD);
            UNROLLED(k, QUAD, QUAD) {
                float4 b = quad_in(streamed, line + k, from);
                EACH_OWN(i)
                sums->x[i][q] = fma((float4)a[i][k], b, sums->x[i][q]);
            }
        }
    }
}
