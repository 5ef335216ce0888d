/* Vector operations in the shapes that AVX-512 does well. */
#pragma once

#include "common/base.h"

/* Writes the transpose of `square` to rows that are `pitch` apart. Each round interleaves the upper
 * half of the rows with the lower, and so rotates the bits of an element's index by one. */
INLINE void turn_whole_square(const uvec *square, uint *to, int pitch) {
    uvec rows[WIDTH], next[WIDTH];
    UNROLLED(n, WIDTH, WIDTH)
        rows[n] = square[n];
    UNROLLED(round, 4, 4) {
        UNROLLED(n, WIDTH / 2, WIDTH / 2) {
            uvec a = rows[n], b = rows[n + WIDTH / 2];
            next[2 * n] = __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6,
                                                  22, 7, 23);
            next[2 * n + 1] = __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28,
                                                      13, 29, 14, 30, 15, 31);
        }
        UNROLLED(n, WIDTH, WIDTH)
            rows[n] = next[n];
    }
    UNROLLED(n, WIDTH, WIDTH)
        vstore16(rows[n], 0, to + n * pitch);
}
