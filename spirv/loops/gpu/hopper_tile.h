/* The tiles of hopper_loop.h, and who has which part of one. */
#pragma once

#include "common/product.h"

#include "arch/sm80/matrix.h"
#include "arch/sm90/copies.h"
#include "arch/sm90/matrix.h"

/* A work-group's. Rows are a power of two from 16, and columns whole strips. */
#define TILE_ROWS SPEC(3)
#define TILE_COLUMNS SPEC(8)
/* One or two, which lie above one another in a tile unless they take turns with whole tiles. */
#define TEAMS SPEC(9)
#define TAKES_TURNS SPEC(12)
/* PAIR or 0. The build makes it the size of a cluster. Its work-groups halve the rows of a tile of
 * the Tiling, and each loads half of the weights for both. */
#define CLUSTER SPEC(13)

#define WARP_ROWS 16
#define TEAMS_IN_TILE (TAKES_TURNS ? 1 : TEAMS)
#define TEAM_ROWS (TILE_ROWS >> log2_of(TEAMS_IN_TILE))
#define BLOCKS max(TEAM_ROWS / BLOCK_ROWS, 1)
#define STRIPS (TILE_COLUMNS / STRIP)

/* In this form NVIDIA's compiler knows that all of a warp has the same. */
INLINE int warp_number(void) {
    return __nvvm_shfl_sync_idx_i32(~0u, (uint)get_local_id(0) / WARP, 0, WARP - 1);
}

INLINE int cluster_rank(void) {
    return CLUSTER ? (uint)get_group_id(0) % PAIR : 0;
}

/* The tiles of a work-group, which stays until all are done. */
INLINE idx first_tile(void) {
    return (uint)get_group_id(0) >> (CLUSTER != 0);
}

INLINE idx tile_step(void) {
    return (uint)get_num_groups(0) >> (CLUSTER != 0);
}

/* The second of a pair may get one with no rows, and still loads its share. */
INLINE Tile own_tile(const Tiling *tiling, idx index) {
    Tile tile = tile_at(tiling, index);
    tile.row += cluster_rank() * TILE_ROWS;
    tile.rows = min(tile.rows - cluster_rank() * TILE_ROWS, TILE_ROWS);
    return tile;
}

/* Of a box that lies across so many 16-bit lines. */
INLINE int box_row_bytes(int lines) {
    return lines % (2 * STRIP) ? 2 * STRIP : 4 * STRIP;
}
