/* Prefetches for the block of a factor that is packed next. Packing alone would wait for memory
 * while the multipliers stand idle, and a core drops prefetches that come in bursts. So they are
 * spread over the micro-kernels of the block before. */
#pragma once

#include "units/x86.h"

/* `count` stretches of `bytes`, `pitch` apart, of whose first ones so many bytes are `done`. */
typedef struct {
    const global uchar *address;
    idx pitch;
    int count, bytes, done;
} NextBlock;

INLINE NextBlock next_block(Factor f, idx first, int lines, idx k, int depth) {
    bool is_along = is(f, ALONG_DEPTH);
    int size = size_of(type_of(f.traits));
    return (NextBlock){factor_address(f, factor_offset(f, first, k)),
                       (is_along ? f.layout->values.row : f.layout->values.column) * size,
                       is_along ? lines : depth, (is_along ? depth : lines) * size};
}

/* One line in each of so many `stretches`, or in none if the block has been covered. */
INLINE Prefetches next_share(NextBlock *next, int stretches) {
    Prefetches share = {next->address + next->done, next->count > 0 ? next->pitch : 0};
    next->done += next->count > 0 ? 1 << LINE_BITS : 0;
    if (next->done >= next->bytes) {
        next->address += stretches * next->pitch;
        next->count -= stretches;
        next->done = 0;
    }
    return share;
}
