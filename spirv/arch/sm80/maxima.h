/* Maxima of 16-bit floats as they are. */
#pragma once

#include "common/types.h"

/* For each half of the words, the larger value, or NaN if either is NaN. `type` is F16 or BF16. */
INLINE uint max_of_pairs(int type, uint a, uint b) {
    uint pair;
    if (type == F16)
        __asm__("max.NaN.f16x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b));
    else
        __asm__("max.NaN.bf16x2 %0, %1, %2;" : "=r"(pair) : "r"(a), "r"(b));
    return pair;
}
