/* Sums that overflow on their way to a result that fits. They are rare, so a work-item only watches
 * what it stores. If some of that is not finite, it mends those values one by one, from shrunk
 * terms. The others would lose their smallest terms that way. */
#pragma once

#include "tensor.h"

#define MENDING_SCALE 0x1p-40f

/* Only sums of these types can leave the range of a float. */
INLINE bool can_overflow(int traits) {
    return type_of(traits) == F32 || type_of(traits) == BF16;
}

INLINE ivec is_finite(vec x) {
    return fabs(x) < INFINITY;
}

/* A probe stays finite while all that it has seen is finite, and not huge. */
#ifdef CPU_SCHEDULE
typedef float8 Probe;

INLINE void watch(Probe *probe, vec values) {
    *probe += values.lo + values.hi;
}

INLINE bool has_tripped(Probe probe) {
    return !all(fabs(probe) < INFINITY);
}
#else
typedef float Probe;

/* One instruction serves two lanes. */
INLINE void watch(Probe *probe, vec values) {
    UNROLLED(pair, WIDTH / 2, (LANES + 1) / 2)
        *probe = fma(values[2 * pair], 2 * pair + 1 < LANES ? values[2 * pair + 1] : 1.0f, *probe);
}

INLINE bool has_tripped(Probe probe) {
    return !(fabs(probe) < INFINITY);
}
#endif

/* `first`, but where that is not finite the result of terms that were multiplied by MENDING_SCALE.
 * One that only its rounding errors take past the largest number stays finite. */
INLINE vec mended(vec first, vec shrunk) {
    const float top = FLT_MAX * MENDING_SCALE;
    vec size = fabs(shrunk);
    ivec is_barely_past = (size > top) & (size <= top * (1 + 0x1p-19f));
    shrunk = is_barely_past ? copysign((vec)top, shrunk) : shrunk;
    return is_finite(first) ? first : shrunk * (1 / MENDING_SCALE);
}

#define ONE_BY_ONE(i, first, end) _Pragma("nounroll") for (int i = (first); i < (end); i++)

/* The element at `offset`, in all lanes. */
INLINE uvec element_bits(Tensor t, idx offset) {
    return read_element(size_of(type_of(t.traits)), address_of(t, offset));
}

INLINE float element_at(Tensor t, idx offset) {
    return decode(type_of(t.traits), element_bits(t, offset)).s0;
}

INLINE bool needs_mending(float stored) {
    return !(fabs(stored) < INFINITY);
}

INLINE uint mended_bits(Tensor t, float shrunk) {
    return encode(type_of(t.traits), mended(INFINITY, shrunk)).s0;
}

INLINE void mend_element(Tensor t, idx offset, float shrunk) {
    write_element(size_of(type_of(t.traits)), address_of(t, offset), mended_bits(t, shrunk));
}

/* A CPU's loops are short of registers, so what they rarely need stays out of them. */
#define RARELY_CALLED static __attribute__((noinline))
