/* Moving a vector's bits between registers and memory, in accesses of up to 16 bytes. */
#pragma once

#include "common/index.h"
#include "common/types.h"
#ifdef __NVPTX__
#include "arch/sm75/caches.h"
#endif

/* Whether a RUN with this many lanes in use can move as a whole. */
INLINE bool is_whole(int lanes) {
    return lanes == LANES;
}

INLINE uvec read_words(const global uchar *address, int bytes) {
    uvec words = 0;
    if (bytes >= 16)
        words.lo = *(const global uint4 *)address;
    else if (bytes == 8)
        words.s01 = *(const global uint2 *)address;
    else if (bytes == 4)
        words.s0 = *(const global uint *)address;
    else
        words.s0 = bytes == 2 ? *(const global ushort *)address : *address;
    if (bytes == 32)
        words.hi = *(const global uint4 *)(address + 16);
    return words;
}

INLINE void write_words(global uchar *address, int bytes, uvec words) {
    if (bytes >= 16)
        *(global uint4 *)address = words.lo;
    else if (bytes == 8)
        *(global uint2 *)address = words.s01;
    else if (bytes == 4)
        *(global uint *)address = words.s0;
    else if (bytes == 2)
        *(global ushort *)address = words.s0;
    else
        *address = words.s0;
    if (bytes == 32)
        *(global uint4 *)(address + 16) = words.hi;
}

/* What is `streamed` is not needed again, so NVIDIA's cache is told to evict it first. */
INLINE uvec stream_in(bool streamed, const global uchar *address, int bytes) {
#ifdef __NVPTX__
    if (streamed && bytes == 16)
        return load_streaming(address);
#endif
    return read_words(address, bytes);
}

INLINE void stream_out(bool streamed, global uchar *address, int bytes, uvec words) {
#ifdef __NVPTX__
    if (streamed && bytes == 16) {
        store_streaming(address, words);
        return;
    }
#endif
    write_words(address, bytes, words);
}

INLINE uvec unpack(int size, uvec words) {
    if (size == 4)
        return words;
    if (size == 2)
        return (words.s00112233 << (uvec)(16, 0, 16, 0, 16, 0, 16, 0)) & 0xffff0000;
    return (words.s00001111 << (uvec)(24, 16, 8, 0, 24, 16, 8, 0)) & 0xff000000;
}

INLINE uvec read_run(int size, const global uchar *address, int lanes) {
    return unpack(size, read_words(address, size * lanes));
}

INLINE void write_run(int size, bool streamed, global uchar *address, int lanes, uvec bits) {
    uvec words = bits;
    if (size == 2)
        words.lo = bits.even >> 16 | (bits.odd & 0xffff0000);
    if (size == 1) {
        bits >>= 24;
        words.s01 = bits.s04 | bits.s15 << 8 | bits.s26 << 16 | bits.s37 << 24;
    }
    stream_out(streamed, address, size * lanes, words);
}

INLINE void store_run(int type, bool streamed, global uchar *address, int lanes, vec values) {
#if __CUDA_ARCH__ >= 800
    if (type == BF16) {
        uvec words = 0;
        UNROLLED(pair, WIDTH / 2, WIDTH / 2) {
            words[pair] = pack_bf16(values[2 * pair], values[2 * pair + 1]);
        }
        stream_out(streamed, address, 2 * lanes, words);
        return;
    }
#endif
    write_run(size_of(type), streamed, address, lanes, encode(type, values));
}

INLINE size_t lane_distance(int size, idx step, int lane) {
    return (size_t)((uidx)step * size) * lane;
}

INLINE uvec read_strided(int size, const global uchar *address, idx step, int lanes) {
    uvec bits = 0;
    /* Spare lanes repeat the last one, since skipping them would take branches. */
    UNROLLED(lane, WIDTH, LANES) {
        bits[lane] = read_element(size, address + lane_distance(size, step, min(lane, lanes - 1)));
    }
    return bits;
}

INLINE void write_strided(int size, global uchar *address, idx step, int lanes, uvec bits) {
    UNROLLED(lane, WIDTH, lanes) {
        write_element(size, address + lane_distance(size, step, lane), bits[lane]);
    }
}

INLINE uvec read_scattered(int size, const global uchar *data, ivec offsets, int lanes) {
    uvec bits = 0;
    UNROLLED(lane, WIDTH, lanes)
        bits[lane] = read_element(size, data + (size_t)(uint)offsets[lane] * (uint)size);
    return bits;
}

/* A GPU hides latency with other work-items, so its loads prefetch nothing. */
INLINE void prefetch_ahead(const global uchar *address, idx ahead, int size) {}

/* For a step and an alignment that are known only at run time. */
INLINE uvec read_evenly(int size, const global uchar *address, idx step, int lanes) {
    return lanes > 0 ? read_strided(size, address, step, lanes) : 0;
}

INLINE void write_evenly(int size, global uchar *address, idx step, int lanes, uvec bits) {
    write_strided(size, address, step, lanes, bits);
}
