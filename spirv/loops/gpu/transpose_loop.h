/* A work-group turns one tile in local memory. Each side has its own number of lanes, which divides
 * its axis; a side whose rows are not aligned has one. */
#pragma once

#define TILE_ELEMENTS 4096
#define SHORTEST_SIDE 4
#define MAX_MOVES (TILE_ELEMENTS / GROUP_SIZE)
_Static_assert(IS_POWER_OF_TWO(TILE_ELEMENTS) && IS_POWER_OF_TWO(SHORTEST_SIDE) &&
                   TILE_ELEMENTS >= WIDTH * GROUP_SIZE,
               "a tile is whole moves of the widest vectors");

#define BANKS 32

#define TRANSPOSE(task)                                                                            \
    local float tile[TILE_ELEMENTS + TILE_ELEMENTS / SHORTEST_SIDE + BANKS];                       \
    turn_tile(task, tile)

/* The place in its row, and the row, of a work-item's vector. All sizes are powers of two, so the
 * move adds a constant to each. */
INLINE int2 find_vector(int move, int lanes, int row_length) {
    int own = get_local_id(0) * lanes, moved = move * GROUP_SIZE * lanes;
    int mask = row_length - 1, bits = log2_of(row_length);
    return (int2)((own & mask) + (moved & mask), (own >> bits) + (moved >> bits));
}

/* Against bank conflicts, rows have an odd pitch, and a long side skips a place after every BANKS.
 * No vector spans such a gap. */
INLINE uint gaps_before(uint place, int side) {
    return side > 2 * BANKS ? place / BANKS : 0;
}

INLINE int pitch_of_tile(void) {
    return TILE_ALONG + gaps_before(TILE_ALONG, TILE_ALONG) + 1;
}

INLINE int place_in_tile(uint row, uint column) {
    return row * pitch_of_tile() + gaps_before(row, TILE_ACROSS) + column +
           gaps_before(column, TILE_ALONG);
}

INLINE void turn_tile(const Task *task, local float *tile) {
    const Params *p = task->p;
    UNROLLED(move, MAX_MOVES, MAX_MOVES >> log2_of(SRC_LANES)) {
        int2 at = find_vector(move, SRC_LANES, TILE_ALONG);
        /* Past the edge the last elements are loaded again, which keeps the code straight. */
        idx offset = src_offset(task, min(task->along + at.x, p->along - SRC_LANES),
                                min(task->across + at.y, p->across - 1));
        int type = type_of(SRC);
        vec x = decode(type, read_run(size_of(type), address_of(task->src, offset), SRC_LANES));
        UNROLLED(lane, WIDTH, SRC_LANES)
            tile[place_in_tile(at.y, at.x) + lane] = x[lane];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED(move, MAX_MOVES, MAX_MOVES >> log2_of(DST_LANES)) {
        int2 at = find_vector(move, DST_LANES, TILE_ACROSS);
        vec x = 0.0f;
        UNROLLED(lane, WIDTH, DST_LANES)
            x[lane] = tile[place_in_tile(at.x, at.y) + lane * pitch_of_tile()];
        if (task->along + at.y < p->along && task->across + at.x < p->across) {
            idx offset = dst_offset(task, task->along + at.y, task->across + at.x);
            store_run(type_of(DST), false, address_of(task->dst, offset), DST_LANES, x);
        }
    }
}
