/* A work-item takes one vector's column through a band of rows, with several rows in flight. */
#pragma once

#define ROWS_IN_FLIGHT SPEC(9)
/* Set for a pass that follows another over the same data, whose end is still in the cache. */
#define BACKWARDS SPEC(10)
/* With GATHERS, the work-groups that take that end; else 0. They load their first rows while the
 * launch before this one still runs. */
#define CACHED_GROUPS SPEC(12)
#ifndef MAX_ROWS_IN_FLIGHT
#define MAX_ROWS_IN_FLIGHT 4
#endif

#if defined(GATHERS) && defined(__NVPTX__)
#include "arch/sm75/launch.h"
#define STARTS_EARLY (CACHED_GROUPS != 0)
#else
#define STARTS_EARLY false
#define forget_old_loads()
#define await_previous_launch()
#endif

_Static_assert(MAX_ROWS_IN_FLIGHT <= 8, "REPEATED lists the rows");
#define EACH_ROW(statement) REPEATED(row, MAX_ROWS_IN_FLIGHT, ROWS_IN_FLIGHT, statement)

/* The index of a later row, or else `i` once more. */
INLINE idx row_or_first(const Sweep *sweep, idx i, int row, idx end) {
    idx at = i + row * sweep->row_length;
    return at < end ? at : i;
}

INLINE void map(const Task *task, const Sweep *sweep) {
    idx groups = get_num_groups(0) * get_num_groups(1);
    idx group = BACKWARDS ? groups - 1 - group_index() : group_index();
    idx item = group * get_local_size(0) + get_local_id(0);
    idx column = split_off(&item, sweep->columns);
    Band band = find_band(sweep, item);
    idx first = band.first + column * LANES, end = band.end;
    bool is_cached = BACKWARDS && group_index() < CACHED_GROUPS;
    if (STARTS_EARLY && is_cached && !band.lanes && first < end)
        forget_old_loads();
    else
        await_previous_launch();
    if (band.lanes && column == 0) {
        idx i = band.leftover;
        deliver(task, compute(task, prepare(task, i, band.lanes), i, band.lanes), i, band.lanes);
    }
    if (first >= end)
        return;
    State state;
    if (!STARTS_EARLY)
        state = prepare(task, first, LANES);
    for (idx i = first; i < end; i = i + ROWS_IN_FLIGHT * sweep->row_length) {
        Result results[MAX_ROWS_IN_FLIGHT];
#ifdef GATHERS
        Inputs inputs[MAX_ROWS_IN_FLIGHT];
        EACH_ROW(inputs[row] = gather(task, row_or_first(sweep, i, row, end), LANES, is_cached))
            if (STARTS_EARLY && i == first) {
                await_previous_launch();
                state = prepare(task, first, LANES);
            }
        EACH_ROW(results[row] = combine(state, inputs[row]))
#else
        EACH_ROW(results[row] = compute(task, state, row_or_first(sweep, i, row, end), LANES))
#endif
            /* A test of the first row would make its load wait for the others'. */
            EACH_ROW(idx at = i + row * sweep->row_length;
                     if (row == 0 || at < end) deliver(task, results[row], at, LANES))
    }
}
