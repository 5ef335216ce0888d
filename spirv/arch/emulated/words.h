/* What the emulations of matrix instructions share. */
#pragma once

#include "common/product.h"

/* Adds the dot product of words that hold one or more values, the first in the low bits. */
INLINE uvec dot_words(int a_type, int b_type, uvec sums, uvec a, uvec b) {
    int bits = 8 * size_of(a_type);
    UNROLLED(n, 4, 32 / bits) {
        uint shift = 32 - bits * (n + 1), top = ~0u << (32 - bits);
        uvec x = a << shift & top, y = b << shift & top;
        if (is_integer(a_type))
            sums += as_uvec(decode_integers(a_type, x) * decode_integers(b_type, y));
        else
            sums = as_uvec(fma(decode(a_type, x), decode(b_type, y), as_vec(sums)));
    }
    return sums;
}
