/* What the kernels of batch and group normalization share: per-channel values and the ReLU mask. */
#pragma once

#include "broadcast.h"

/* The traits of all full-size tensors, and those of the per-channel ones. */
#define DATA SPEC(16)
#define CHANNEL SPEC(17)
/* Set when a blocked layout has padding lanes, which have no per-channel values. */
#define PADDED SPEC(18)
#define HAS_SCALE SPEC(19)
/* Elements per byte of the ReLU mask, which follows the data's offsets; 0 if there is none. */
#define MASK_BITS SPEC(20)

/* Set when the statistics are per group, with these traits, and not per channel. */
#define GROUPED SPEC(24)
#define GROUP SPEC(25)
/* The types of the scale and the shift, and of statistics that are given. */
#define SCALE_TYPE SPEC(27)
#define GIVEN_TYPE SPEC(28)

typedef struct {
    Broadcast where, groups;
    idx count;
    float eps;
    /* Sums are passed on as shares, times a power of two below 1 / (values per mean), which fit
     * where the gradient does. A share times `share_worth` is the mean. */
    float share, share_worth;
} Channels;

typedef struct {
    const Channels *channels;
    Spots spots, group_spots;
    int lanes;
} ChannelLanes;

INLINE ChannelLanes find_channels(const Channels *channels, idx i, int lanes) {
    Spots spots = find_spots(CHANNEL, &channels->where, i, lanes);
    Spots group_spots = GROUPED ? find_spots(GROUP, &channels->groups, i, lanes) : spots;
    return (ChannelLanes){channels, spots, group_spots, lanes};
}

/* Padding lanes get 0. */
INLINE vec without_padding(ChannelLanes at, vec values) {
    return PADDED ? (at.spots.offsets < (int)at.channels->count ? values : 0.0f) : values;
}

INLINE vec per_channel(ChannelLanes at, const global void *values, int type) {
    if (!PADDED)
        return load_at(tensor(values, CHANNEL | type, &at.channels->where.view), at.spots,
                       at.lanes);
    ivec offsets = min(at.spots.offsets, (int)at.channels->count - 1);
    uvec bits = read_scattered(size_of(type), values, offsets, at.lanes);
    return without_padding(at, decode(type, bits));
}

INLINE vec per_mean(ChannelLanes at, const global void *values) {
    if (!GROUPED)
        return per_channel(at, values, GIVEN_TYPE);
    return load_at(tensor(values, GROUP, &at.channels->groups.view), at.group_spots, at.lanes);
}

INLINE vec inverse_deviation(ChannelLanes at, const global void *variance) {
    return without_padding(at, rsqrt(per_mean(at, variance) + at.channels->eps));
}

INLINE vec scaled(ChannelLanes at, const global void *scale, vec values) {
    return HAS_SCALE ? values * per_channel(at, scale, SCALE_TYPE) : values;
}

INLINE idx mask_byte(idx offset) {
    return offset >> (MASK_BITS == 8 ? 3 : MASK_BITS == 4 ? 2 : 0);
}

INLINE uint pack_mask(ivec passes, int lanes) {
    uvec bits = as_uvec(passes) & LANE_BITS;
#if WIDTH == 16
    uint8 eight = bits.lo | bits.hi;
#else
    uint8 eight = LANE_IDS < LANES ? bits : 0;
#endif
    uint4 four = eight.lo | eight.hi;
    uint2 two = four.lo | four.hi;
    return (two.x | two.y) & ((1u << lanes) - 1);
}

/* The lanes fill whole bytes, except at the tensor's end. */
INLINE void store_mask(global uchar *mask, idx offset, int lanes, uint bits) {
    mask[mask_byte(offset)] = bits;
    if (lanes > 8)
        mask[mask_byte(offset) + 1] = bits >> 8;
}

/* `values` where the forward pass let the element through, and 0 elsewhere. */
INLINE vec apply_mask(const global uchar *mask, idx offset, int lanes, vec values) {
    if (!MASK_BITS)
        return values;
    const global uchar *bytes = mask + mask_byte(offset);
    int skipped = offset & (MASK_BITS - 1);
    uint bits = bytes[0];
    /* Only the CPU's vectors reach across bytes. */
    if (WIDTH > 8 && skipped + lanes > 8)
        bits |= bytes[1] << 8;
    if (WIDTH > 8 && skipped + lanes > 16)
        bits |= bytes[2] << 16;
    return ((bits >> skipped) & LANE_BITS) != 0 ? values : 0.0f;
}
