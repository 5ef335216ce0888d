/* Short rows that vectors do not tile go by way of local memory, as floats. A work-group's rows
 * are one contiguous piece of each tensor, which moves in aligned vectors. */
#pragma once

/* The lanes of those vectors, or 0 if rows are not staged. */
#define TILE_LANES SPEC(3)
/* The length of rows that are so short that masks would cost more than the arithmetic, or 0. */
#define TINY_LENGTH SPEC(4)
/* What a work-item loads of a piece. */
#define TILE_ITEM_ELEMENTS 32
#define MAX_TILE_LOADS (TILE_ITEM_ELEMENTS / 4)

typedef struct {
    local float *memory; /* the sources' pieces, `pitch` apart; dst takes the first one's place */
    idx first;
    int size, pitch;
} Tile;

INLINE int tile_position(int n) {
    return (n * (int)get_local_size(0) + (int)get_local_id(0)) * TILE_LANES;
}

INLINE void read_piece(Tensor t, Tile tile, local float *memory) {
    int type = type_of(t.traits);
    uvec words[MAX_TILE_LOADS];
    UNROLLED(n, MAX_TILE_LOADS, TILE_ITEM_ELEMENTS >> log2_of(TILE_LANES)) {
        idx offset = tile.first + (tile_position(n) < tile.size ? tile_position(n) : 0);
        words[n] = read_words(address_of(t, offset), size_of(type) * TILE_LANES);
    }
    UNROLLED(n, MAX_TILE_LOADS, TILE_ITEM_ELEMENTS >> log2_of(TILE_LANES)) {
        vec x = decode(type, unpack(size_of(type), words[n]));
        local float4 *to = (local float4 *)(memory + tile_position(n));
        if (tile_position(n) < tile.size) {
            to[0] = x.lo;
            if (TILE_LANES > 4)
                to[1] = x.hi;
        }
    }
}

INLINE void fill_tile(Job job, Tile tile) {
    read_piece(job.srcs[0], tile, tile.memory);
    if (SOURCES > 1)
        read_piece(job.srcs[1], tile, tile.memory + tile.pitch);
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void drain_tile(Job job, Tile tile) {
    int type = type_of(job.dst.traits), whole = tile.size & -TILE_LANES;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int n = 0; tile_position(n) < whole; n++) {
        local float4 *from = (local float4 *)(tile.memory + tile_position(n));
        vec y = (vec)(from[0], from[TILE_LANES > 4]);
        store_run(type, false, address_of(job.dst, tile.first + tile_position(n)), TILE_LANES, y);
    }
    int at = whole + get_local_id(0);
    if (at < tile.size) {
        uint bits = encode(type, tile.memory[at]).s0;
        write_element(size_of(type), address_of(job.dst, tile.first + at), bits);
    }
}
