/* Collects consecutive stores of any length, and sends them out as whole aligned vectors. Rows of
 * odd widths then need no lane-by-lane stores, and can be streamed past the caches. */
#pragma once

#include "common/tensor.h"

#define WRITER_CAPACITY 512

typedef struct {
    Tensor t;
    uint *buffer;
    idx start;      /* the offset that buffer[0] stands for, a multiple of WIDTH */
    int first, end; /* the part of the buffer in use */
} Writer;

#define WRITER(name, tensor)                                                                       \
    uint name##_buffer[WRITER_CAPACITY + 2 * WIDTH] __attribute__((aligned(64)));                  \
    Writer name = {tensor, name##_buffer, 0, 0, 0}

INLINE void write_whole(Tensor t, idx offset, uvec bits) {
    bool streamed = access_of(t.traits) == STREAMED;
    write_run(size_of(type_of(t.traits)), streamed, address_of(t, offset), WIDTH, bits);
}

/* Rarely needed, so it stays out of the loops that write. */
static __attribute__((noinline)) void write_elements(int size, global uchar *address,
                                                     const uint *bits, int count) {
    _Pragma("nounroll") for (int n = 0; n < count; n++)
        write_element(size, address + n * size, bits[n]);
}

/* Sends out the buffer up to `end`. */
INLINE void drain(Writer *w, int end) {
    int size = size_of(type_of(w->t.traits));
    int at = min((w->first + WIDTH - 1) & -WIDTH, end);
    if (w->first < at)
        write_elements(size, address_of(w->t, w->start + w->first), w->buffer + w->first,
                       at - w->first);
    _Pragma("nounroll") for (; at + WIDTH <= end; at += WIDTH)
        write_whole(w->t, w->start + at, vload16(0, w->buffer + at));
    if (at < end)
        write_elements(size, address_of(w->t, w->start + at), w->buffer + at, end - at);
}

/* For a piece from `first` to `last` that will be written soon. If it starts or ends in part of a
 * cache line, that line must be read, which would hold up the stores. */
INLINE void prefetch_ends(Tensor t, idx first, idx last) {
    if (first % WIDTH)
        prefetch_line(address_of(t, first));
    if ((last + 1) % WIDTH)
        prefetch_line(address_of(t, last));
}

INLINE void flush(Writer *w) {
    drain(w, w->end);
    w->first = w->end;
}

/* Stores `lanes` lanes from `offset` on, `step` apart. */
INLINE void write_bits(Writer *w, idx offset, idx step, int lanes, uvec bits) {
    if (access_of(w->t.traits) > STREAMED) {
        write_strided(size_of(type_of(w->t.traits)), address_of(w->t, offset), step, lanes, bits);
        return;
    }
    if (access_of(w->t.traits) == RUN && size_of(type_of(w->t.traits)) == 4) {
        write_evenly(4, address_of(w->t, offset), 1, lanes, bits);
        return;
    }
    if (lanes == WIDTH && offset % WIDTH == 0 && w->first == w->end) {
        write_whole(w->t, offset, bits);
        return;
    }
    bool continues = offset == w->start + w->end;
    if (!continues || w->end >= WRITER_CAPACITY) {
        int sent = continues ? WRITER_CAPACITY : w->end;
        drain(w, sent);
        vstore16(vload16(0, w->buffer + sent), 0, w->buffer);
        w->start = offset & -(idx)WIDTH;
        w->end = offset - w->start;
        w->first = continues ? 0 : w->end;
    }
    vstore16(bits, 0, w->buffer + w->end);
    w->end += lanes;
}

INLINE void write_values(Writer *w, idx offset, idx step, int lanes, vec values) {
    write_bits(w, offset, step, lanes, encode(type_of(w->t.traits), values));
}
