/* A work-group's way through its tiles. The ring's later stages are on their way meanwhile. */
#pragma once

INLINE void fill_stage(const Task *task, Seat seat, idx row, int stage) {
    if (!is_mover() || row >= seat.shape->count)
        return;
    fetch_tile(task, seat, row, stage);
    end_fetches(gate_of(seat, stage));
}

INLINE Row row_in(Seat seat, Box tile, idx first, int stage, int r, bool exists) {
    return (Row){box_start(tile) + r * seat.width * size_of(TYPE),
                 address_of(tile.t, tile.first + r * seat.width),
                 first,
                 r,
                 stage,
                 exists};
}

INLINE Held stream_rows(const Task *task, Seat seat, global void *dst) {
    const Stream *shape = seat.shape;
    idx first = seat.band * shape->tile_rows, pitch = shape->bands * shape->tile_rows;
    /* A stage that holds results is filled one tile later, when they have left. */
    int ahead = STAGES - STAGES_DST;
    _Pragma("nounroll") for (int stage = 0; stage < ahead; stage++) {
        fill_stage(task, seat, first + stage * pitch, stage);
    }
    Held held = hold(task, seat);

    int stage = 0, round = 0, merges = 0;
    _Pragma("nounroll") for (; first < shape->count; first += pitch) {
        await_fetches(gate_of(seat, stage), round);
        Box tile = tile_of(seat, dst, first, stage, 0);
        int rows = rows_from(seat, first), r = seat.team;
        _Pragma("nounroll") for (; r - seat.team + TEAMS <= rows; r += TEAMS) {
            take_row(task, seat, &held, row_in(seat, tile, first, stage, r, true), &merges);
        }
        if (TEAMS > 1 && r - seat.team < rows)
            take_row(task, seat, &held, row_in(seat, tile, first, stage, r, r < rows), &merges);
        if (STAGES_DST)
            flush_box(tile);
        else
            barrier(CLK_LOCAL_MEM_FENCE);
        int before = (stage ? stage : STAGES) - 1;
        fill_stage(task, seat, first + ahead * pitch, STAGES_DST ? before : stage);
        stage = stage + 1 < STAGES ? stage + 1 : 0;
        round += stage == 0;
    }
    await_flushes();
    return held;
}
