/* Loads past a compute unit's own cache, which may still hold what older launches read. */
#pragma once

#include "common/base.h"

INLINE uint4 load_from_afar(const global uchar *address) {
    uint a, b, c, d;
    __asm__ volatile("ld.global.cg.v4.b32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                     : "l"(address));
    return (uint4)(a, b, c, d);
}
