/* A work-item finds the source of each of its lanes once, and then takes several rows. */
#pragma once

typedef struct {
    const global uchar *addresses[WIDTH]; /* in the work-item's first row */
    uidx pitches[WIDTH];
    idx row;
} State;

typedef uvec Result;

INLINE int element_bytes(void) {
    return size_of(type_of(DST));
}

INLINE State prepare(const Task *task, idx i, int lanes) {
    const Params *p = task->p;
    State state = {.row = divide(i, p->row.by)};
    UNROLLED(lane, WIDTH, WHOLE_VECTORS ? 1 : lanes) {
        idx row = i + lane;
        idx column = split_off(&row, p->row);
        const global uchar *data = task->sources[0];
        idx start = 0, pitch = p->sources[0].pitch;
        UNROLLED(n, MAX_SOURCES - 1, SOURCES - 1) {
            Source next = p->sources[n + 1];
            bool reached = column >= next.start;
            data = reached ? task->sources[n + 1] : data;
            start = reached ? next.start : start;
            pitch = reached ? next.pitch : pitch;
        }
        state.addresses[lane] =
            data + (size_t)(uidx)(row * pitch + column - start) * element_bytes();
        state.pitches[lane] = pitch * element_bytes();
    }
    return state;
}

INLINE Result compute(const Task *task, State state, idx i, int lanes) {
    size_t rows = (uidx)(divide(i, task->p->row.by) - state.row);
    if (WHOLE_VECTORS)
        return read_run(element_bytes(), state.addresses[0] + rows * state.pitches[0], LANES);
    uvec bits = 0;
    UNROLLED(lane, WIDTH, lanes) {
        const global uchar *address = state.addresses[lane] + rows * state.pitches[lane];
        bits[lane] = read_element(element_bytes(), address);
    }
    return bits;
}

INLINE void deliver(const Task *task, Result bits, idx i, int lanes) {
    store_bits(task->dst, offset_of(task->dst, i), lanes, bits);
}

#include "map_loop.h"

INLINE void join(const Task *task) {
    map(task, &task->p->sweep);
}
