/* A work-item writes one band of dst from start to end, taking from each source in turn. */
#pragma once

#include "masked_load.h"
#include "writer.h"

/* Set when dst is dense and its rows are short. A band is then whole rows, and whole vectors. */
#define SHORT_ROWS SPEC(1)
#define SHORT_BAND_ELEMENTS 4096

/* `size` is a constant. */
INLINE void move_piece(global uchar *to, const global uchar *from, int size) {
    if (size == 1)
        *to = *from;
    if (size == 2)
        vstore2(vload2(0, from), 0, to);
    if (size == 4)
        vstore4(vload4(0, from), 0, to);
    if (size == 8)
        vstore8(vload8(0, from), 0, to);
    UNROLLED(n, 2, size / 16)
        vstore16(vload16(n, from), n, to);
}

/* Copies the `bytes` of so many rows in pieces of `size`, of which the last overlaps. */
INLINE void move_rows(int size, const global uchar *from, idx from_pitch, global uchar *to,
                      idx to_pitch, int rows, int bytes) {
    _Pragma("nounroll") for (; rows; rows--, from += from_pitch, to += to_pitch) {
        move_piece(to, from, size);
        _Pragma("nounroll") for (int at = size; size == 32 && at < bytes - size; at += size)
            move_piece(to + at, from + at, size);
        move_piece(to + bytes - size, from + bytes - size, size);
    }
}

/* Each source fills its columns of the band, which a buffer holds if it is to be streamed. */
INLINE void join_short_rows(const Task *task, idx first, int length) {
    const Params *p = task->p;
    int size = size_of(type_of(DST)), rows = divide(length, p->row.by);
    uint buffer[SHORT_BAND_ELEMENTS] __attribute__((aligned(64)));
    bool streams = access_of(DST) == STREAMED;
    global uchar *band = streams ? (global uchar *)(ulong)buffer : address_of(task->dst, first);
    for (int n = 0; n < p->count; n++) {
        Source source = p->sources[n];
        const global uchar *from =
            task->sources[n] + divide(first, p->row.by) * source.pitch * size;
        int bytes = source.length * size, piece = min(log2_of(bytes), 5);
        UNROLLED(bits, 6, 6) {
            if (bits == piece)
                move_rows(1 << bits, from, source.pitch * size, band + source.start * size,
                          p->row.extent * size, rows, bytes);
        }
    }
    for (int at = 0; streams && at < length; at += WIDTH)
        store_bits(task->dst, first + at, min(length - at, WIDTH),
                   read_run(size, band + at * size, WIDTH));
}

INLINE void copy_part(const Task *task, Writer *writer, int n, idx from, idx to, idx length) {
    Tensor src = tensor(task->sources[n], type_of(DST), &task->p->dst);
    idx span = task->p->sources[n].span;
    _Pragma("nounroll") for (idx at = 0; at < length; at += WIDTH) {
        int lanes = min(length - at, (idx)WIDTH);
        Reading how = {reads_whole(src, span, 0, from + at, 1), 1, 1};
        look_ahead(src, from + at);
        write_bits(writer, to + at, 1, lanes,
                   load_masked_bits(src, how, from + at, LANE_IDS < lanes));
    }
}

INLINE void join(const Task *task) {
    const Params *p = task->p;
    idx i = item_index() * p->band_length;
    idx end = min(i + p->band_length, p->total);
    if (SHORT_ROWS) {
        if (i < end)
            join_short_rows(task, i, end - i);
        return;
    }
    idx row = i;
    idx column = split_off(&row, p->row);
    int n = 0;
    while (column >= p->sources[n].length)
        column -= p->sources[n++].length;

    WRITER(writer, task->dst);
    while (i < end) {
        idx length = min(p->sources[n].length - column, end - i);
        copy_part(task, &writer, n, row * p->sources[n].pitch + column, offset_of(task->dst, i),
                  length);
        i += length;
        column = 0;
        if (++n == p->count) {
            n = 0;
            row++;
        }
    }
    flush(&writer);
}
