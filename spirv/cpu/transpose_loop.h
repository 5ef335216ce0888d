/* A work-item reads a tile's rows into a buffer, and writes its columns out. Blocks of 8 by 8 are
 * turned in registers between the two. */
#pragma once

#include "writer.h"

#define TILE_ELEMENTS 16384
#define ROWS_AHEAD 8

#define TRANSPOSE(task) turn_tile(task)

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

INLINE void turn_tile(const Task *task) {
    const Params *p = task->p;
    int alongs = min((idx)TILE_ALONG, p->along - task->along);
    int acrosses = min((idx)TILE_ACROSS, p->across - task->across);
    /* Padded rows keep a column from falling into one cache set. */
    int band_pitch = TILE_ALONG + WIDTH, turned_pitch = TILE_ACROSS + WIDTH;
    float band[8 * (TILE_ELEMENTS / WIDTH + WIDTH)] __attribute__((aligned(64)));
    float turned[2 * TILE_ELEMENTS] __attribute__((aligned(64)));

    for (int first = 0; first < acrosses; first += 8) {
        for (int row = 0; row < min(8, acrosses - first); row++) {
            for (int along = 0; along < alongs; along += SRC_LANES) {
                idx offset = src_offset(task, task->along + along, task->across + first + row);
                vec x = load_next(task->src, offset, min(alongs - along, SRC_LANES));
                vstore16(x, 0, band + row * band_pitch + along);
            }
        }
        for (int along = 0; along < alongs; along += 8)
            turn_block(band + along, band_pitch, turned + along * turned_pitch + first,
                       turned_pitch);
    }

    WRITER(dst, task->dst);
    for (int along = 0; along < alongs; along++) {
        idx later = task->along + min(along + ROWS_AHEAD, alongs - 1);
        prefetch_ends(task->dst, dst_offset(task, later, task->across),
                      dst_offset(task, later, task->across + acrosses - 1));
        for (int across = 0; across < acrosses; across += DST_LANES) {
            idx offset = dst_offset(task, task->along + along, task->across + across);
            vec x = vload16(0, turned + along * turned_pitch + across);
            write_values(&dst, offset, 1, min(acrosses - across, DST_LANES), x);
        }
    }
    flush(&dst);
}
