/* A work-item reads a tile's rows into a buffer, and writes its columns out. Blocks of 8 by 8 are
 * turned in registers between the two. */
#pragma once

#include "arch/x86/avx2.h"
#include "writer.h"

#define TILE_ELEMENTS 16384
#define ROWS_AHEAD 8

#define TRANSPOSE(task) turn_tile(task)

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
