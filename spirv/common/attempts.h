/* Sums that overflow on their way to a result that fits. They are rare, so a work-item only watches
 * what it stores. If some of that is not finite, it makes a second attempt with shrunk terms, and
 * replaces those values alone: the others would lose their smallest terms. */
#pragma once

#include "tensor.h"

/* dnnl_lz/_planning/resampling.py has it too. */
#define SHRINK 0x1p-40f

/* Only sums of these types can leave the range of a float. */
INLINE bool can_overflow(int form) {
    return type_of(form) == F32 || type_of(form) == BF16;
}

INLINE ivec is_finite(vec x) {
    return fabs(x) < INFINITY;
}

/* Whether `mask` is set in any of its first `lanes` lanes. */
INLINE bool any_lane(ivec mask, int lanes) {
#ifdef CPU_SCHEDULE
    return any(mask & (LANE_IDS < lanes));
#else
    int found = 0;
    UNROLLED(lane, WIDTH, lanes)
        found |= mask[lane];
    return found;
#endif
}

/* A probe stays finite while all that it has seen is finite, and not huge. */
#ifdef CPU_SCHEDULE
typedef vec Probe;

INLINE void watch(Probe *probe, vec values) {
    *probe += values;
}

INLINE bool has_tripped(Probe probe) {
    return any(~is_finite(probe));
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

typedef struct {
    Probe *probe;
    long is_second; /* as long as the pointer, which leaves no padding */
} Attempt;

/* A CPU runs the same code for both attempts: once, and again if it is `watched` and the probe has
 * tripped. The task's member `attempt` says which run it is. */
#define EACH_ATTEMPT(task, watched)                                                                \
    Probe probe = 0.0f;                                                                            \
    _Pragma("nounroll") for ((task)->attempt = (Attempt){&probe, 0};                               \
                             (task)->attempt.is_second <= ((watched) && has_tripped(probe));       \
                             (task)->attempt.is_second++)

/* The constant `watched` lets the compiler drop the second attempt's code. */
INLINE bool is_second(Attempt attempt, bool watched) {
    return watched && __builtin_expect(attempt.is_second, false);
}

/* `first`, but where that is not finite the result of terms that were multiplied by SHRINK. One
 * that only its rounding errors take past the largest number stays finite. */
INLINE vec mended(vec first, vec shrunk) {
    const float top = FLT_MAX * SHRINK;
    vec size = fabs(shrunk);
    ivec is_barely_past = (size > top) & (size <= top * (1 + 0x1p-19f));
    shrunk = is_barely_past ? copysign((vec)top, shrunk) : shrunk;
    return is_finite(first) ? first : shrunk * (1 / SHRINK);
}

/* The same, for what the first attempt has stored in lanes that are `step` apart. */
INLINE vec mended_at(Tensor t, idx offset, idx step, int lanes, vec shrunk) {
    int type = type_of(t.form);
    return mended(decode(type, read_evenly(size_of(type), address_of(t, offset), step, lanes)),
                  shrunk);
}
