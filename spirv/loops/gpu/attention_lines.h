/* A GPU's vectors along the lines of attention. They have LANES columns. */
#pragma once

#include "common/attention.h"

/* The bits of those columns of the line at `start`, and zeros past its width. */
INLINE uvec read_columns(Lines t, const global uchar *start, int column) {
    int size = size_of(t.type);
    if (t.is_whole)
        return read_run(size, start + column * size, LANES);
    uvec bits = 0;
    UNROLLED(lane, WIDTH, LANES)
        bits[lane] =
            read_element(size, start + min(column + lane, t.width - 1) * t.steps->column * size);
    return LANE_IDS < t.width - column ? bits : 0;
}

INLINE vec load_columns(Lines t, const global uchar *start, int column) {
    return LANE_IDS < LANES ? decode(t.type, read_columns(t, start, column)) : 0.0f;
}

INLINE void store_columns(Lines t, int line, int column, vec values) {
    global uchar *address = address_in(t, line, column);
    int size = size_of(t.type);
    if (t.is_whole) {
        store_run(t.type, false, address, LANES, values);
        return;
    }
    uvec bits = encode(t.type, values);
    UNROLLED(lane, WIDTH, min(t.width - column, LANES))
        write_element(size, address + lane * t.steps->column * size, bits[lane]);
}
