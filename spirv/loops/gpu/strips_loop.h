/* A work-group reads a tile of the sources, fills one of dst, and writes that. Work-items stay in
 * their columns, and go through the tile's images and strips. */
#pragma once

#define STRIPS_PARAMETERS                                                                          \
    local uint4 *shared, global void *dst, const global void *restrict src,                        \
        const global void *restrict second
#define FOR_EACH_STRIP(task, shape)                                                                \
    for_each_strip(task, shape, (local uchar *)shared, dst, src, second)

INLINE int top_of(int strip) {
    return strip * ADVANCE - ABOVE;
}

INLINE Tile written_tile(const Strips *shape, idx index, int strip, idx across) {
    Tile tile = {index * shape->tile_images.extent};
    tile.images = min(shape->images - tile.image, shape->tile_images.extent);
    tile.row = strip * OUTPUTS;
    tile.rows = min(shape->dst.rows - tile.row, shape->tile_strips * OUTPUTS);
    tile.column = DST_CUT == BY_ROWS ? across * shape->tile_columns : 0;
    tile.columns = min(shape->dst.columns - tile.column, shape->tile_columns);
    return tile;
}

INLINE Tile read_tile(const Task *task, const Strips *shape, Tile tile, int strip) {
    int last = shape->src.rows - 1, bottom = top_of(strip + shape->tile_strips - 1) + INPUTS - 1;
    tile.row = clamp(top_of(strip), 0, last);
    tile.rows = clamp(bottom, 0, last) + 1 - tile.row;
    int2 columns = SRC_CUT == BY_ROWS ? reach(task, tile.column, tile.column + tile.columns - 1)
                                      : (int2)(0, shape->src.columns - 1);
    tile.column = columns.x;
    tile.columns = columns.y + 1 - columns.x;
    return tile;
}

INLINE void for_each_strip(const Task *task, const Strips *shape, local uchar *memory,
                           global void *dst, const global void *src, const global void *second) {
    idx index = group_index();
    idx across = DST_CUT == BY_ROWS ? split_off(&index, shape->tiles_across) : 0;
    int first_strip = split_off(&index, shape->tiles_down) * shape->tile_strips;
    Tile written = written_tile(shape, index, first_strip, across);
    if (written.images <= 0)
        return;
    Tile read = read_tile(task, shape, written, first_strip);
    Box from = box_of(read, &shape->src, SRC_CUT, tensor(src, TYPE, 0), memory + shape->src_start);
    Box other = box_of(read, &shape->src, SRC_CUT, tensor(second, SECOND ? SECOND - 1 : TYPE, 0),
                       memory + shape->second_start);
    Box to = box_of(written, &shape->dst, DST_CUT, tensor(dst, TYPE, 0), memory);
    fill_box(from);
    if (SECOND)
        fill_box(other);
    await_boxes();

    idx rest = get_local_id(0);
    int member = split_off(&rest, shape->together), team = split_off(&rest, shape->teams);
    member += rest * shape->together.extent;
    int jobs = shape->tile_images.extent * shape->tile_strips;
    for (int at = member; at < written.columns && member < shape->members; at += shape->members) {
        Column column = enter(task, written.column + at, read.column);
        _Pragma("nounroll") for (int job = team; job < jobs; job += shape->teams.extent) {
            idx number = job;
            int image = split_off(&number, shape->tile_images);
            int row = number * OUTPUTS, top = top_of(first_strip + number);
            if (image >= written.images || row >= written.rows)
                continue;
            int source = image * (int)shape->src.image_pitch + (top - read.row) * SRC_PITCH;
            int target = image * (int)shape->dst.image_pitch + row * DST_PITCH + at;
            Strip strip = {box_start(from) + source * box_element(from),
                           box_start(other) + source * box_element(other),
                           box_start(to) + target * box_element(to),
                           top,
                           (int)shape->src.rows - 1 - top,
                           written.rows - row};
            take_strip(task, &column, strip);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    drain_box(to);
}
