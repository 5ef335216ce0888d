/* A work-item takes a tile of neighbouring columns through a band of rows. */
#pragma once

#define TILE_VECTORS 128

INLINE void map(const Task *task, const Sweep *sweep) {
    idx item = item_index();
    idx column = split_off(&item, sweep->columns) * TILE_VECTORS * LANES;
    idx width = min((idx)TILE_VECTORS * LANES, sweep->row_length - column);
    Band band = find_band(sweep, item);
    if (band.lanes && column == 0) {
        idx i = band.leftover;
        deliver(task, compute(task, prepare(task, i, band.lanes), i, band.lanes), i, band.lanes);
    }
    idx first = band.first + column, end = band.end;
    State states[TILE_VECTORS];
    for (idx k = 0; k * LANES < min(width, end - first); k++)
        states[k] = prepare(task, first + k * LANES, LANES);
    for (idx row = first; row < end; row += sweep->row_length) {
        idx count = min(width, end - row) / LANES;
        for (idx k = 0; k < count; k++) {
            idx i = row + k * LANES;
            deliver(task, compute(task, states[k], i, LANES), i, LANES);
        }
    }
}
