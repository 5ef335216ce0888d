/* Rounding to bfloat16 in hardware. */
#pragma once

#include "common/base.h"

INLINE uint pack_bf16(float low, float high) {
    uint pair;
    __asm__("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}
