/* A work-item takes one vector's column through a band of rows, with several rows in flight. */
#pragma once

#define ROWS_IN_FLIGHT SPEC(9)
/* Set for a pass that follows another over the same data, whose end is still in the cache. */
#define BACKWARDS SPEC(10)
#ifndef MAX_ROWS_IN_FLIGHT
#define MAX_ROWS_IN_FLIGHT 4
#endif

INLINE void map(const Task *task, const Sweep *sweep) {
    idx groups = get_num_groups(0) * get_num_groups(1);
    idx group = BACKWARDS ? groups - 1 - group_index() : group_index();
    idx item = group * get_local_size(0) + get_local_id(0);
    idx column = split_off(&item, sweep->columns);
    Band band = find_band(sweep, item);
    if (band.lanes && column == 0) {
        idx i = band.leftover;
        deliver(task, compute(task, prepare(task, i, band.lanes), i, band.lanes), i, band.lanes);
    }
    idx first = band.first + column * LANES, end = band.end;
    if (first >= end)
        return;
    State state = prepare(task, first, LANES);
    for (idx i = first; i < end; i = i + ROWS_IN_FLIGHT * sweep->row_length) {
        Result results[MAX_ROWS_IN_FLIGHT];
        UNROLLED(row, MAX_ROWS_IN_FLIGHT, ROWS_IN_FLIGHT) {
            idx at = i + row * sweep->row_length;
            results[row] = compute(task, state, at < end ? at : i, LANES);
        }
        UNROLLED(row, MAX_ROWS_IN_FLIGHT, ROWS_IN_FLIGHT) {
            idx at = i + row * sweep->row_length;
            if (at < end)
                deliver(task, results[row], at, LANES);
        }
    }
}
