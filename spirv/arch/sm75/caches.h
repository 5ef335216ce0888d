/* Accesses of 16 bytes whose lines NVIDIA's cache evicts first. */
#pragma once

#include "common/base.h"

INLINE uvec load_streaming(const global uchar *address) {
    uint a, b, c, d;
    __asm__ volatile("ld.global.cs.v4.b32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                     : "l"(address));
    return (uvec)(a, b, c, d, 0, 0, 0, 0);
}

INLINE void store_streaming(global uchar *address, uvec words) {
    __asm__ volatile("st.global.cs.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(words.s0),
                     "r"(words.s1), "r"(words.s2), "r"(words.s3));
}
