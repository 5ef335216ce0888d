/* A work-group turns one tile in local memory. Each side has its own number of lanes, which divides
 * its axis; a side whose rows are not aligned has one. */
#pragma once

#define TILE_ELEMENTS 4096
#define MAX_MOVES (TILE_ELEMENTS / GROUP_SIZE)

/* Rows are padded by one, against bank conflicts; the shortest has four elements. */
#define TRANSPOSE(task)                                                                            \
    local float tile[TILE_ELEMENTS + TILE_ELEMENTS / 4];                                           \
    turn_tile(task, tile)

INLINE void turn_tile(const Task *task, local float *tile) {
    const Params *p = task->p;
    uint pitch = TILE_ALONG + 1;
    UNROLLED(move, MAX_MOVES, MAX_MOVES / SRC_LANES) {
        uint element = (move * GROUP_SIZE + (uint)get_local_id(0)) * SRC_LANES;
        int along = element % TILE_ALONG, across = element / TILE_ALONG;
        /* Past the edge the last elements are loaded again, which keeps the code straight. */
        idx offset = src_offset(task, min(task->along + along, p->along - SRC_LANES),
                                min(task->across + across, p->across - 1));
        int type = type_of(SRC);
        vec x = decode(type, read_run(size_of(type), address_of(task->src, offset), SRC_LANES));
        UNROLLED(lane, WIDTH, SRC_LANES)
            tile[across * pitch + along + lane] = x[lane];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int move = 0; move < MAX_MOVES / DST_LANES; move++) {
        uint element = (move * GROUP_SIZE + (uint)get_local_id(0)) * DST_LANES;
        int across = element % TILE_ACROSS, along = element / TILE_ACROSS;
        vec x = 0.0f;
        UNROLLED(lane, WIDTH, DST_LANES)
            x[lane] = tile[(across + lane) * pitch + along];
        if (task->along + along < p->along && task->across + across < p->across) {
            idx offset = dst_offset(task, task->along + along, task->across + across);
            store_run(type_of(DST), false, address_of(task->dst, offset), DST_LANES, x);
        }
    }
}
