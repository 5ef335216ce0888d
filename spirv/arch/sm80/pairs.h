/* Rounding two floats into one word, in hardware. */
#pragma once

#include "common/types.h"

/* `type` is F16 or BF16. */
INLINE uint pack_pair(int type, float low, float high) {
    if (type != F16)
        return pack_bf16(low, high);
    uint pair;
    __asm__("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}
