/* Attention's cells as NVIDIA's matrix instructions lay them out. Four neighbours share a line, and
 * a quad is two pairs of 16 cells. */
#pragma once

#include "common/attention.h"
#ifdef __NVPTX__
#include "arch/sm75/warp.h"
#include "arch/sm80/matrix.h"
#else
#include "arch/emulated/sm80.h"
#endif

#define SHARERS 4
#define MAX_SUM_QUADS 16
#define FRAGMENT 16

#include <attention_cells.h>

INLINE int own_sharer(void) {
    return team_lane() % SHARERS;
}

INLINE int4 cell_lines(int q) {
    return q * FRAGMENT + 2 * own_sharer() + (int4)(0, 1, 8, 9);
}

INLINE float4 cell_values(const local float *values, int q) {
    const local float2 *pairs = (const local float2 *)(values + q * FRAGMENT) + own_sharer();
    return (float4)(pairs[0], pairs[4]);
}

INLINE void share_in_warp(Team team, float *values, bool adds) {
    EACH_FRAGMENT(round, 2, 2) {
        EACH_FRAGMENT(i, MAX_OWN, OWN) {
#ifdef __NVPTX__
            float other = warp_exchange(values[i], 1 << round);
#else
            show(team, as_uint(values[i]));
            float other = as_float(shown(team, team_lane() ^ (1 << round), 0));
#endif
            values[i] = adds ? values[i] + other : fmax(values[i], other);
        }
    }
}

/* The quads of two own lines, as the first factor of an instruction. */
INLINE uint4 round_fragment(float4 upper, float4 lower) {
    return ((uint4)(round_quad(upper), round_quad(lower))).s0213;
}
