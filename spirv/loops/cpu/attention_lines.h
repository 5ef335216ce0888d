/* A CPU's vectors along the lines of attention. */
#pragma once

#include "common/attention.h"

/* The bits of WIDTH columns of the line at `start`, and zeros past its width. */
INLINE uvec read_columns(Lines t, const global uchar *start, int column) {
    int size = size_of(t.type);
    long step = t.is_whole ? 1 : t.steps->column;
    start += column * step * size;
    if (step == 1 && !RARELY(column + WIDTH > t.width))
        return read_run(size, start, WIDTH);
    if (step == 1 && column + WIDTH / 2 == t.width && size > 1) {
        uint8 bits = size == 4 ? vload8(0, (const global uint *)start)
                               : convert_uint8(vload8(0, (const global ushort *)start)) << 16;
        return (uvec)(bits, (uint8)0);
    }
    return read_strided(size, start, step, min(t.width - column, WIDTH));
}

INLINE vec load_columns(Lines t, const global uchar *start, int column) {
    return decode(t.type, read_columns(t, start, column));
}

INLINE void store_columns(Lines t, int line, int column, vec values) {
    write_evenly(size_of(t.type), address_in(t, line, column), t.is_whole ? 1 : t.steps->column,
                 min(t.width - column, WIDTH), encode(t.type, values));
}

INLINE void prefetch_whole_line(Lines t, int line) {
    const global uchar *start = address_in(t, line, 0);
    for (int n = 0; n < (t.is_whole ? t.width * size_of(t.type) : 0); n += 1 << LINE_BITS)
        prefetch_line(start + n);
}

/* 2^x, for an x that is not much above 0. */
INLINE vec weight_of(vec x) {
    return exp2_of(x < -127.0f ? -127.0f : x, true);
}
