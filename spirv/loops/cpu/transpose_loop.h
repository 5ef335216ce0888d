/* A work-item reads a tile's rows into a buffer, and writes its columns out. Blocks of 8 by 8 are
 * turned in registers between the two. */
#pragma once

#include "arch/x86/avx2.h"
#include "writer.h"

#define TILE_ELEMENTS 16384
#define ROWS_AHEAD 8
/* Set if a tensor's rows are shorter than a vector and continue one another. They then lie as close
 * in the buffers, and move as one. */
#define JOINS_SRC SPEC(1)
#define JOINS_DST SPEC(2)

#define TRANSPOSE(task) turn_tile(task)

INLINE void turn_tile(const Task *task) {
    const Params *p = task->p;
    int alongs = min((idx)TILE_ALONG, p->along - task->along);
    int acrosses = min((idx)TILE_ACROSS, p->across - task->across);
    /* Padded rows keep a column from falling into one cache set. */
    int band_pitch = JOINS_SRC ? alongs : TILE_ALONG + WIDTH;
    int turned_pitch = JOINS_DST ? acrosses : TILE_ACROSS + WIDTH;
    float band[8 * (TILE_ELEMENTS / WIDTH + WIDTH)] __attribute__((aligned(64)));
    float turned[2 * TILE_ELEMENTS] __attribute__((aligned(64)));

    for (int done = 0; done < acrosses; done += 8) {
        /* A block that passes the end of joined rows must come before those that it runs into. */
        int first = JOINS_DST ? ((acrosses - 1) & -8) - done : done;
        int rows = min(8, acrosses - first), length = JOINS_SRC ? rows * alongs : alongs;
        for (int row = 0; row < (JOINS_SRC ? 1 : rows); row++) {
            for (int along = 0; along < length; along += SRC_LANES) {
                idx offset = src_offset(task, task->along + along, task->across + first + row);
                vec x = load_next(task->src, offset, min(length - along, SRC_LANES));
                vstore16(x, 0, band + row * band_pitch + along);
            }
        }
        for (int along = 0; along < alongs; along += 8)
            turn_block(band + along, band_pitch, turned + along * turned_pitch + first,
                       turned_pitch);
    }

    WRITER(dst, task->dst);
    int length = JOINS_DST ? alongs * acrosses : acrosses;
    for (int along = 0; along < (JOINS_DST ? 1 : alongs); along++) {
        idx later = task->along + min(along + ROWS_AHEAD, alongs - 1);
        prefetch_ends(task->dst, dst_offset(task, later, task->across),
                      dst_offset(task, later, task->across + acrosses - 1));
        for (int across = 0; across < length; across += DST_LANES) {
            idx offset = dst_offset(task, task->along + along, task->across + across);
            vec x = vload16(0, turned + along * turned_pitch + across);
            write_values(&dst, offset, 1, min(length - across, DST_LANES), x);
        }
    }
    flush(&dst);
}
