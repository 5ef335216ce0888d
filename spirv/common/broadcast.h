/* Small operands, such as one value per channel, whose lanes need not be evenly spaced: a vector
 * may run past the end of a plane or of a row of channels. */
#pragma once

#include "tensor.h"

/* A View, with the length of its evenly spaced stretches. */
typedef struct {
    View view;
    Axis stretch;
} Broadcast;

/* Where a vector's lanes lie. `offsets` holds them all, in 32 bits. */
typedef struct {
    idx first, second;
    ivec past_jump;
    ivec offsets;
} Spots;

INLINE Spots find_spots(int traits, const Broadcast *b, idx i, int lanes) {
    Spots spots = {locate(traits, &b->view, i), 0, 0, 0};
    int access = access_of(traits);
    int step = access <= STREAMED ? 1 : access == SPLAT || access == SPLIT_SPLAT ? 0 : b->view.step;
    spots.offsets = (int)spots.first + LANE_IDS * step;
    if (access == SPLIT_SPLAT || access == SPLIT_RUN) {
        idx stretch = i;
        int jump = min(b->stretch.extent - split_off(&stretch, b->stretch), (idx)WIDTH);
        spots.second = locate(traits, &b->view, jump < lanes ? i + jump : i);
        spots.past_jump = LANE_IDS >= jump;
        ivec later = (int)spots.second + (LANE_IDS - jump) * step;
        spots.offsets = spots.past_jump ? later : spots.offsets;
    } else if (access == SCATTERED) {
        UNROLLED(lane, WIDTH, lanes)
            spots.offsets[lane] = locate(traits, &b->view, i + lane);
    }
    return spots;
}

INLINE uvec load_bits_at(Tensor t, Spots spots, int lanes) {
    int size = size_of(type_of(t.traits));
    if (access_of(t.traits) == SPLIT_SPLAT) {
        uvec first = read_element(size, address_of(t, spots.first));
        uvec second = read_element(size, address_of(t, spots.second));
        return spots.past_jump ? second : first;
    }
#ifdef CPU_SCHEDULE
    if (access_of(t.traits) == SPLIT_RUN && !spots.past_jump[WIDTH - 1])
        return read_evenly(size, address_of(t, spots.first), t.view->step, lanes);
#endif
    if (access_of(t.traits) >= SPLIT_RUN)
        return read_scattered(size, t.data, spots.offsets, lanes);
    return load_bits(t, spots.first, lanes);
}

INLINE vec load_at(Tensor t, Spots spots, int lanes) {
    return decode(type_of(t.traits), load_bits_at(t, spots, lanes));
}

INLINE uvec fetch_broadcast_bits(const global void *data, int traits, const Broadcast *b, idx i,
                                 int lanes) {
    return load_bits_at(tensor(data, traits, &b->view), find_spots(traits, b, i, lanes), lanes);
}

INLINE vec fetch_broadcast(const global void *data, int traits, const Broadcast *b, idx i,
                           int lanes) {
    return decode(type_of(traits), fetch_broadcast_bits(data, traits, b, i, lanes));
}
