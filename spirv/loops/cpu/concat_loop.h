/* A work-item writes one band of dst from start to end, taking from each source in turn. */
#pragma once

#include "masked_load.h"
#include "writer.h"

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
