/* Where the values of a gathered factor lie: a matrix whose two indices are each made of digits,
 * such as a convolution's windows by their taps and channels. Lanes run `along` the innermost digit
 * of one index, and the other index goes `across`. */
#pragma once

#include "product.h"

/* Fields of a factor's traits: how many divisions each Walk takes, a bit for each Edge that counts,
 * and whether an innermost digit is padded. */
#define ALONG_SHIFT 12
#define ACROSS_SHIFT 14
#define EDGES_SHIFT 16
#define PADDED_SHIFT 19

#define MAX_DIVISIONS SPATIAL_RANK

/* From the innermost digit out. That one has `run` values, and the rest of it is padding. */
typedef struct {
    Axis digits[MAX_DIVISIONS];
    idx steps[MAX_DIVISIONS + 1];
    idx run;
} Walk;

/* Edge n has the window in digit n across, and the tap in digit n + 1 along. */
typedef struct {
    int origin, stride, spacing, extent;
} Edge;

typedef struct {
    Walk along, across;
    Edge edges[SPATIAL_RANK];
    idx batch[MAX_BATCH_RANK];
    idx start, span;
} Gather;

/* What one index contributes. Offsets outside the image may wrap around. */
typedef struct {
    uidx offset;
    idx left; /* of the run, from here on */
    int coordinates[SPATIAL_RANK];
} Share;

INLINE bool has_edge(int traits, int n) {
    return traits >> (EDGES_SHIFT + n) & 1;
}

INLINE bool is_padded(int traits) {
    return traits >> PADDED_SHIFT & 1;
}

INLINE Share share_of(const Gather *gather, int traits, bool is_along, idx i) {
    const Walk *walk = is_along ? &gather->along : &gather->across;
    int divisions = traits >> (is_along ? ALONG_SHIFT : ACROSS_SHIFT) & 3;
    idx digits[MAX_DIVISIONS + 1];
    UNROLLED(n, MAX_DIVISIONS, MAX_DIVISIONS)
        digits[n] = n < divisions ? split_off(&i, walk->digits[n]) : i;
    digits[MAX_DIVISIONS] = i;
    Share share = {0, walk->run - digits[0]};
    UNROLLED(n, MAX_DIVISIONS + 1, divisions + 1)
        share.offset += (uidx)digits[n] * (uidx)walk->steps[n];
    UNROLLED(n, SPATIAL_RANK, SPATIAL_RANK) {
        const Edge *edge = &gather->edges[n];
        share.coordinates[n] = is_along ? (uint)digits[n + 1] * edge->spacing
                                        : (uint)digits[n] * edge->stride + edge->origin;
    }
    return share;
}

INLINE bool is_in_image(const Gather *gather, int traits, const Share *one, const Share *other) {
    bool holds = true;
    UNROLLED(n, SPATIAL_RANK, SPATIAL_RANK) {
        uint at = (uint)one->coordinates[n] + other->coordinates[n];
        holds &= !has_edge(traits, n) | (at < gather->edges[n].extent);
    }
    return holds;
}
