/* Vector operations in the shapes that AVX2 does well. */
#pragma once

#include "common/index.h"

/* Writes the transpose of the block at `from` to `to`; the pitches are those of their rows. */
INLINE void turn_block(const float *from, int from_pitch, float *to, int to_pitch) {
    UNROLLED(quarter, 2, 2) {
        /* Row r and row r + 4 share a register, so that no later shuffle crosses its halves. */
        float8 r[4];
        UNROLLED(n, 4, 4)
            r[n] = (float8)(vload4(quarter, from + n * from_pitch),
                            vload4(quarter, from + (n + 4) * from_pitch));
        float8 low01 = __builtin_shufflevector(r[0], r[1], 0, 8, 1, 9, 4, 12, 5, 13);
        float8 low23 = __builtin_shufflevector(r[2], r[3], 0, 8, 1, 9, 4, 12, 5, 13);
        float8 high01 = __builtin_shufflevector(r[0], r[1], 2, 10, 3, 11, 6, 14, 7, 15);
        float8 high23 = __builtin_shufflevector(r[2], r[3], 2, 10, 3, 11, 6, 14, 7, 15);
        float *rows = to + 4 * quarter * to_pitch;
        vstore8(__builtin_shufflevector(low01, low23, 0, 1, 8, 9, 4, 5, 12, 13), 0, rows);
        vstore8(__builtin_shufflevector(low01, low23, 2, 3, 10, 11, 6, 7, 14, 15), 0,
                rows + to_pitch);
        vstore8(__builtin_shufflevector(high01, high23, 0, 1, 8, 9, 4, 5, 12, 13), 0,
                rows + 2 * to_pitch);
        vstore8(__builtin_shufflevector(high01, high23, 2, 3, 10, 11, 6, 7, 14, 15), 0,
                rows + 3 * to_pitch);
    }
}

/* The lanes whose coordinates lie within `extent`. The signed comparison stands for an unsigned
 * one, which AVX2 lacks. */
INLINE ivec lanes_inside(ivec coordinates, idx extent) {
    uvec biased = as_uvec(coordinates) + 0x80000000u;
    return as_ivec(biased) < (int)((uint)extent + 0x80000000u);
}
