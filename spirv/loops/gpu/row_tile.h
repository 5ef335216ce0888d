/* Rows that are short, or that lie across planes, go by way of local memory. Neighbouring
 * work-items take neighbouring rows there, and dst may take the first source's place. Rows across
 * planes that are too long for that are taken in the same way where they lie. */
#pragma once

#include "box.h"

/* The length of rows that are so short that masks would cost more than the arithmetic, or 0. */
#define TINY_LENGTH SPEC(4)
#define TILE_CUT SPEC(5)
/* The elements between those of one row in local memory. */
#define LANE_STEP SPEC(6)
/* Set when the tile stays in global memory, for which a kernel must define CAN_STRIDE. */
#define STRIDES SPEC(1)
#ifdef CAN_STRIDE
#define STRIDED_LANES STRIDES
#else
#define STRIDED_LANES false
#endif
#define IS_STAGED (TILE_TEAMS && !STRIDED_LANES)

/* The bytes into local memory at which each tensor's tile starts. */
typedef struct {
    int first, second, dst;
} Staged;

/* A work-group's way through its tiles. If it has several, two sets take turns in local memory. */
typedef struct {
    local uchar *memory;
    Tile tile;
    idx number;
    Staged staged;
    int set, turn;
} Tiles;

INLINE Tile find_tile(const RowTiles *shape, idx number) {
    idx across = TILE_CUT == BY_ROWS ? split_off(&number, shape->tiles_across) : 0;
    Tile tile = {number * shape->tile_images, .rows = shape->images.rows};
    tile.images = min(shape->count - tile.image, shape->tile_images);
    tile.column = across * shape->tile_columns.extent;
    tile.columns = min(shape->images.columns - tile.column, shape->tile_columns.extent);
    return tile;
}

INLINE Box tile_box(Job job, const Tiles *tiles, Tile tile, int set, Tensor t, int start) {
    const RowTiles *shape = &job.shape->tiles;
    local uchar *memory = tiles->memory + set * (int)shape->set_bytes + start;
    return box_of(tile, &shape->images, TILE_CUT, t, memory);
}

INLINE int start_of(Job job, const Tiles *tiles, Tensor t, int start) {
    Box box = tile_box(job, tiles, tiles->tile, tiles->set, t, start);
    return tiles->set * (int)job.shape->tiles.set_bytes + start + box_skew(box);
}

INLINE void fill_tile(Job job, const Tiles *tiles, Tile tile, int set) {
    fill_box(tile_box(job, tiles, tile, set, job.srcs[0], 0));
    if (SOURCES > 1)
        fill_box(tile_box(job, tiles, tile, set, job.srcs[1], job.shape->tiles.second_start));
}

/* Only work-groups that sum columns take more than one tile. */
INLINE bool takes_many_tiles(void) {
    return COLUMN_FIELDS && SUMMED_COLUMNS;
}

INLINE Tiles first_tiles(Job job, local uchar *memory, idx band) {
    const RowTiles *shape = &job.shape->tiles;
    Tiles tiles = {memory, .number = takes_many_tiles() ? band * shape->group_tiles : band};
    tiles.tile = find_tile(shape, tiles.number);
    if (IS_STAGED)
        fill_tile(job, &tiles, tiles.tile, 0);
    return tiles;
}

/* Whether there is a tile left. At its start, the next is asked for if the work-group `goes_on`. */
INLINE bool begin_turn(Job job, Tiles *tiles, bool goes_on) {
    const RowTiles *shape = &job.shape->tiles;
    if (tiles->turn)
        return true;
    Tile next = find_tile(shape, tiles->number + 1);
    if (takes_many_tiles() && tiles->tile.images <= 0)
        return false;
    await_boxes();
    if (goes_on && next.images > 0)
        fill_tile(job, tiles, next, !tiles->set);
    tiles->staged = (Staged){start_of(job, tiles, job.srcs[0], 0),
                             start_of(job, tiles, job.srcs[1], shape->second_start),
                             start_of(job, tiles, job.dst, shape->dst_start)};
    return true;
}

INLINE void end_turn(Job job, Tiles *tiles) {
    const RowTiles *shape = &job.shape->tiles;
    if (++tiles->turn < shape->turns)
        return;
    barrier(CLK_LOCAL_MEM_FENCE);
    drain_box(tile_box(job, tiles, tiles->tile, tiles->set, job.dst, shape->dst_start));
    if (takes_many_tiles()) {
        tiles->tile = find_tile(shape, ++tiles->number);
        tiles->set = !tiles->set;
        tiles->turn = 0;
    }
}

/* Whether a team has a row in this turn. If not, its `base` is that of the first. */
INLINE bool find_row(const Rows *shape, const Tiles *tiles, int team, idx *base) {
    idx image = tiles->turn * TILE_TEAMS + team;
    int column = LANE_STEP > 1 ? split_off(&image, shape->tiles.tile_columns) : 0;
    bool exists = image < tiles->tile.images && column < tiles->tile.columns;
    *base = exists ? image * shape->tiles.images.image_pitch + column : 0;
    return exists;
}

/* The words of a whole vector, or the floats of one that is ragged. */
INLINE uvec read_tile(const local uchar *tile, int type, Place place) {
    const local uchar *address = tile + (int)place.offset * size_of(type);
    uvec words = 0;
    UNROLLED(lane, WIDTH, RAGGED ? LANES : 0) {
        if (place.valid[lane])
            words[lane] = as_uint(load_local(type, address + lane * LANE_STEP * size_of(type)));
    }
    return RAGGED ? words : read_local_words(address, size_of(type) * LANES);
}

INLINE void write_tile(local uchar *tile, int type, Place place, vec values) {
    local uchar *address = tile + (int)place.offset * size_of(type);
    if (!RAGGED)
        write_local_words(address, size_of(type) * LANES, words_of(type, values));
    UNROLLED(lane, WIDTH, RAGGED ? LANES : 0) {
        if (place.valid[lane])
            store_local(type, address + lane * LANE_STEP * size_of(type), values[lane]);
    }
}

INLINE global uchar *lane_address(Tensor t, Place place, int lane) {
    return address_of(t, place.offset) + (size_t)lane * LANE_STEP * size_of(type_of(t.traits));
}

/* The floats of a vector whose lanes lie in different planes. */
INLINE uvec read_planes(Tensor t, Place place) {
    uvec bits = 0;
    UNROLLED(lane, WIDTH, LANES) {
        if (place.valid[lane])
            bits[lane] = read_element(size_of(type_of(t.traits)), lane_address(t, place, lane));
    }
    return as_uvec(decode(type_of(t.traits), bits));
}

INLINE void write_planes(Tensor t, Place place, vec values) {
    uvec bits = encode(type_of(t.traits), values);
    UNROLLED(lane, WIDTH, LANES) {
        if (place.valid[lane])
            write_element(size_of(type_of(t.traits)), lane_address(t, place, lane), bits[lane]);
    }
}

/* Gives team n, for n below LANES, the sum of lane n over all teams' members of the same number. */
INLINE float sum_over_teams(vec values, local float *boxes) {
    int id = get_local_id(0), items = get_local_size(0), team = id & (TILE_TEAMS - 1);
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED(lane, WIDTH, LANES)
        boxes[lane * items + id] = values[lane];
    barrier(CLK_LOCAL_MEM_FENCE);
    float sum = 0.0f;
    for (int n = 0; team < LANES && n < TILE_TEAMS; n++)
        sum += boxes[team * items + (id ^ n)];
    return sum;
}
