/* Exchanges between the work-items of an NVIDIA warp. All of them must take part. */
#pragma once

#include "common/base.h"

/* The `value` of the work-item whose place in the warp differs by the bits of `distance`. */
INLINE float warp_exchange(float value, int distance) {
    return __nvvm_shfl_sync_bfly_f32(~0u, value, distance, 31);
}

INLINE float warp_broadcast(float value, int from) {
    return __nvvm_shfl_sync_idx_f32(~0u, value, from, 31);
}

/* A bit for each work-item. */
INLINE uint warp_ballot(bool holds) {
    return __nvvm_vote_ballot_sync(~0u, holds);
}

INLINE bool warp_any(bool holds) {
    return __nvvm_vote_any_sync(~0u, holds);
}
