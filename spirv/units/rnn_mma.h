/* The recurrent unit of NVIDIA's GPUs from sm_80, for 16-bit floats. A load of weights is the
 * instruction's larger operand. A work-item multiplies the depths that its loads bring, as their
 * order is of no account. */
#pragma once

#ifdef __NVPTX__
#include "arch/sm80/matrix.h"
#define TEAM_SIZE WARP
#else
#include "arch/emulated/sm80.h"
#endif

#define QUAD 4
#define CHUNK_BYTES (QUAD * VECTOR_BYTES)
#define LOAD_ROWS 8
#define MAX_ROW_LOADS 4

#include "rnn_team.h"

typedef struct {
    uint4 of[MAX_GATES][MAX_ROW_LOADS];
} Sums;

INLINE void add_chunk(Team team, int gates, const Weights weights, const Rows rows, Sums *sums) {
    int type = STATE_TYPE == F16 ? F16 : BF16;
    EACH_FRAGMENT(n, WEIGHT_LOADS, WEIGHT_LOADS) {
        EACH_FRAGMENT(gate, MAX_GATES, gates) {
            uint4 a = weights[gate][n];
            EACH_FRAGMENT(i, MAX_ROW_LOADS, ROW_LOADS) {
                uint2 b = n ? rows[i].hi : rows[i].lo;
                sums->of[gate][i] = multiply_matrices(team, type, a, b, sums->of[gate][i]);
            }
        }
    }
}

INLINE void unload(const Sums *sums, int gate, local float *to) {
    int row = team_lane() % QUAD * 2, unit = team_lane() / QUAD;
    UNROLLED(i, MAX_ROW_LOADS, ROW_LOADS)
        UNROLLED(m, 4, 4)
            to[staged_place(i * LOAD_ROWS + row + m % 2, unit + m / 2 * LOAD_ROWS)] =
                as_float(sums->of[gate][i][m]);
}
