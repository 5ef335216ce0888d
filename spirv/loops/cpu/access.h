/* Moving a vector's bits between registers and memory: whole at any alignment, or lane by lane. */
#pragma once

#include "arch/x86/caches.h"
#include "common/index.h"
#include "common/types.h"

/* Whether a RUN with this many lanes in use can move as a whole. */
INLINE bool is_whole(int lanes) {
    return lanes == WIDTH;
}

INLINE uvec read_run(int size, const global uchar *address, int lanes) {
    if (size == 4)
        return vload16(0, (const global uint *)address);
    if (size == 2)
        return convert_uint16(vload16(0, (const global ushort *)address)) << 16;
    return convert_uint16(vload16(0, address)) << 24;
}

INLINE void write_run(int size, bool streamed, global uchar *address, int lanes, uvec bits) {
    if (size == 4 && streamed)
        stream_words(address, bits);
    else if (size == 4)
        vstore16(bits, 0, (global uint *)address);
    else if (size == 2 && streamed)
        stream_halves(address, convert_ushort16(bits >> 16));
    else if (size == 2)
        vstore16(convert_ushort16(bits >> 16), 0, (global ushort *)address);
    else
        vstore16(convert_uchar16(bits >> 24), 0, address);
}

INLINE void store_run(int type, bool streamed, global uchar *address, int lanes, vec values) {
    write_run(size_of(type), streamed, address, lanes, encode(type, values));
}

#define PAGE_BYTES 4096

INLINE uvec read_strided(int size, const global uchar *address, idx step, int lanes) {
    /* Reading past the last lane cannot fault within its page. */
    bool is_inside = ((size_t)address & (PAGE_BYTES - 1)) <= (size_t)(PAGE_BYTES - WIDTH * size);
    if (step == 1 && lanes > 0 && __builtin_expect(is_inside, true))
        return LANE_IDS < lanes ? read_run(size, address, WIDTH) : 0;
    if (is_whole(lanes)) {
        uvec whole;
        _Pragma("unroll") for (int lane = 0; lane < WIDTH; lane++) whole[lane] =
            read_element(size, address + lane * step * size);
        return whole;
    }
    uint bits[WIDTH] = {0};
    _Pragma("nounroll") for (int lane = 0; lane < lanes; lane++) bits[lane] =
        read_element(size, address + lane * step * size);
    return vload16(0, bits);
}

/* Fewer than WIDTH words, in pieces of 8, 4, 2 and 1. */
INLINE void write_some_words(global uint *words, int lanes, uvec bits) {
    uint8 eight = bits.lo;
    if (lanes & 8) {
        vstore8(eight, 0, words);
        eight = bits.hi;
    }
    uint4 four = eight.lo;
    if (lanes & 4) {
        vstore4(four, 0, words + (lanes & 8));
        four = eight.hi;
    }
    uint2 two = four.lo;
    if (lanes & 2) {
        vstore2(two, 0, words + (lanes & 12));
        two = four.hi;
    }
    if (lanes & 1)
        words[lanes & 14] = two.x;
}

INLINE void write_strided(int size, global uchar *address, idx step, int lanes, uvec bits) {
    if (size == 4 && step == 1 && (uint)lanes < WIDTH) {
        write_some_words((global uint *)address, lanes, bits);
        return;
    }
    uint spilled[WIDTH];
    vstore16(bits, 0, spilled);
    for (int lane = 0; lane < lanes; lane++)
        write_element(size, address + lane * step * size, spilled[lane]);
}

INLINE uvec read_scattered(int size, const global uchar *data, ivec offsets, int lanes) {
    uvec bits = 0;
    for (int lane = 0; lane < lanes; lane++)
        bits[lane] = read_element(size, data + (idx)offsets[lane] * size);
    return bits;
}

#define STREAM_BITS 14

/* Hardware prefetchers stop at each page.
 *
 * A core gets more from memory in four streams than in one. So with a negative `ahead`, a pass from
 * start to end prefetches its next block as 2^-ahead streams, which take turns line by line. */
INLINE void prefetch_ahead(const global uchar *address, idx ahead, int size) {
    if (ahead >= 0) {
        prefetch_line(address + ahead * size);
        return;
    }
    int bits = -ahead;
    size_t block = (size_t)1 << (STREAM_BITS + bits), within = (size_t)address & (block - 1);
    size_t stream = within >> LINE_BITS & ((1 << bits) - 1);
    prefetch_line(address + (block - within + (stream << STREAM_BITS) + (within >> bits)));
}

/* For a step that is known only at run time. */
INLINE uvec read_evenly(int size, const global uchar *address, idx step, int lanes) {
    if (step == 0)
        return read_element(size, address);
    if (step == 1 && is_whole(lanes))
        return read_run(size, address, lanes);
    return read_strided(size, address, step, lanes);
}

INLINE void write_evenly(int size, global uchar *address, idx step, int lanes, uvec bits) {
    if (step == 1 && is_whole(lanes))
        write_run(size, false, address, lanes, bits);
    else
        write_strided(size, address, step, lanes, bits);
}
