/* A work-item takes tiles of neighbouring columns, each through a band of rows. */
#pragma once

#define TILE_VECTORS 128

/* Set when a row is one vector, whose state then stays in registers. */
#define ONE_COLUMN SPEC(9)

INLINE void map_tile(const Task *task, const Sweep *sweep, idx tile) {
    idx column = ONE_COLUMN ? 0 : split_off(&tile, sweep->columns) * TILE_VECTORS * LANES;
    idx width = min((idx)TILE_VECTORS * LANES, sweep->row_length - column);
    Band band = find_band(sweep, tile);
    idx first = band.first + column, end = band.end;
    State states[TILE_VECTORS];
    if (ONE_COLUMN && first < end) {
        State state = prepare(task, first, LANES);
        for (idx i = first; i < end; i += LANES)
            deliver(task, compute(task, state, i, LANES), i, LANES);
    }
    for (idx k = 0; !ONE_COLUMN && k * LANES < min(width, end - first); k++)
        states[k] = prepare(task, first + k * LANES, LANES);
    for (idx row = first; !ONE_COLUMN && row < end; row += sweep->row_length) {
        idx count = min(width, end - row) / LANES;
        for (idx k = 0; k < count; k++) {
            idx i = row + k * LANES;
            deliver(task, compute(task, states[k], i, LANES), i, LANES);
        }
    }
    if (band.lanes && column == 0) {
        idx i = band.leftover;
        deliver(task, compute(task, prepare(task, i, band.lanes), i, band.lanes), i, band.lanes);
    }
}

INLINE void map(const Task *task, const Sweep *sweep) {
    idx first = item_index() * sweep->item_tiles;
    for (idx tile = first; tile < min(first + sweep->item_tiles, sweep->tiles); tile++)
        map_tile(task, sweep, tile);
}
