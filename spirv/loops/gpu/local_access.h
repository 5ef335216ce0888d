/* Elements and short runs of them in local memory. */
#pragma once

#include "common/types.h"

INLINE uint read_local(int size, const local uchar *address) {
    if (size == 4)
        return *(const local uint *)address;
    return size == 2 ? (uint) * (const local ushort *)address << 16 : (uint)*address << 24;
}

INLINE void write_local(int size, local uchar *address, uint bits) {
    if (size == 4)
        *(local uint *)address = bits;
    else if (size == 2)
        *(local ushort *)address = bits >> 16;
    else
        *address = bits >> 24;
}

INLINE float load_local(int type, const local uchar *address) {
    return decode(type, read_local(size_of(type), address)).s0;
}

INLINE void store_local(int type, local uchar *address, float value) {
#if __CUDA_ARCH__ >= 800
    /* Rounding into the lower half of a word saves a shift. */
    if (type == BF16) {
        *(local ushort *)address = pack_bf16(value, 0.0f);
        return;
    }
#endif
    write_local(size_of(type), address, encode(type, value).s0);
}

/* Of 2 to 16 aligned bytes. */
INLINE uvec read_local_words(const local uchar *address, int bytes) {
    uvec words = 0;
    if (bytes >= 16)
        words.lo = *(const local uint4 *)address;
    else if (bytes == 8)
        words.s01 = *(const local uint2 *)address;
    else
        words.s0 = bytes == 4 ? *(const local uint *)address : *(const local ushort *)address;
    return words;
}

/* Of 4 to 16. */
INLINE void write_local_words(local uchar *address, int bytes, uvec words) {
    if (bytes >= 16)
        *(local uint4 *)address = words.lo;
    else if (bytes == 8)
        *(local uint2 *)address = words.s01;
    else
        *(local uint *)address = words.s0;
}

/* The words that hold `values` as a type of 2 or 4 bytes. */
INLINE uvec words_of(int type, vec values) {
    uvec bits = encode(type, values), words = bits;
    if (size_of(type) == 2)
        words.lo = bits.even >> 16 | (bits.odd & 0xffff0000);
#if __CUDA_ARCH__ >= 800
    UNROLLED(pair, WIDTH / 2, type == BF16 ? WIDTH / 2 : 0)
        words[pair] = pack_bf16(values[2 * pair], values[2 * pair + 1]);
#endif
    return words;
}
