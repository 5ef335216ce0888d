/* Loads whose lanes may hang over the edge of a row. Within the tensor it is quicker to read those
 * lanes than to skip them, so a loop comes in two forms: a straight one, and a careful one for the
 * tensor's two ends and for lanes that are not side by side. */
#pragma once

#include "common/tensor.h"

/* Whether whole vectors can be read at the offsets from `first` to `last`. */
INLINE bool reads_whole(Tensor t, idx span, idx first, idx last, int spacing) {
    bool side_by_side = access_of(t.traits) <= STREAMED && spacing <= 2;
    return side_by_side && __builtin_expect(first >= 0 && last + spacing * WIDTH <= span, true);
}

static __attribute__((noinline)) uvec read_valid_lanes(int size, const global uchar *address,
                                                       idx step, ivec valid) {
    uint bits[WIDTH] = {0};
    int wanted[WIDTH];
    vstore16(valid, 0, wanted);
    _Pragma("nounroll") for (int lane = 0; lane < WIDTH; lane++) {
        if (wanted[lane])
            bits[lane] = read_element(size, address + lane * step * size);
    }
    return vload16(0, bits);
}

/* How to read a vector: its lanes are `spacing` elements apart, and elements `step` apart. */
typedef struct {
    bool whole;
    idx step;
    int spacing;
} Reading;

/* Lanes that are not `valid` hold anything. */
INLINE uvec load_masked_bits(Tensor t, Reading how, idx offset, ivec valid) {
    int size = size_of(type_of(t.traits));
    const global uchar *address = address_of(t, offset);
    if (!how.whole)
        return read_valid_lanes(size, address, how.step * how.spacing, valid);
    uvec low = read_run(size, address, WIDTH);
    if (how.spacing == 1)
        return low;
    return (uvec)(low.even, read_run(size, address + WIDTH * size, WIDTH).even);
}

INLINE vec load_masked(Tensor t, Reading how, idx offset, ivec valid) {
    return decode(type_of(t.traits), load_masked_bits(t, how, offset, valid));
}

/* look_ahead for a view whose `ahead` is never negative, which saves a branch and its registers. */
INLINE void look_straight_ahead(Tensor t, idx offset) {
    prefetch_line(address_of(t, offset + t.view->ahead));
}
