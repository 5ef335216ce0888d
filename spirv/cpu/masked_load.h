/* Loads whose lanes may hang over the edge of a row. */
#pragma once

#include "../common/tensor.h"

/* Rarely reached, so it stays out of the unrolled loops that call it. */
static __attribute__((noinline)) uvec read_valid_lanes(int size, const global uchar *address,
                                                       idx step, ivec valid) {
    uvec bits = 0;
    for (int lane = 0; lane < WIDTH; lane++) {
        if (valid[lane])
            bits[lane] = read_element(size, address + lane * step * size);
    }
    return bits;
}

/* Lanes `spacing` elements apart, where elements are `step` apart. Lanes that are not `valid` hold
 * anything: within the tensor's `span` it is quicker to read them than to skip them. */
INLINE uvec load_masked_bits(Tensor t, idx span, idx offset, idx step, int spacing, ivec valid) {
    int size = size_of(type_of(t.form));
    const global uchar *address = address_of(t, offset);
    bool whole = access_of(t.form) <= STREAMED && spacing <= 2 &&
                 (uidx)offset < (uidx)max(span - spacing * WIDTH + 1, (idx)0);
    if (!__builtin_expect(whole, true))
        return read_valid_lanes(size, address, step * spacing, valid);
    uvec low = read_run(size, address, WIDTH);
    return spacing == 1 ? low
                        : (uvec)(low.even, read_run(size, address + WIDTH * size, WIDTH).even);
}

INLINE vec load_masked(Tensor t, idx span, idx offset, idx step, int spacing, ivec valid) {
    return decode(type_of(t.form), load_masked_bits(t, span, offset, step, spacing, valid));
}
