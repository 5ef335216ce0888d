/* The words that a work-item of few_rows_mma_loop.h multiplies: successive depths of one line,
 * whichever way the factor lies. One that is not WHOLE has its lanes side by side all the same. */
#pragma once

#include "common/factor.h"

/* The columns that a work-item takes of a factor that lies across the depth. */
#define COLUMNS_ACROSS 8

/* 8 or 16 `bytes` out of the aligned vectors that hold the `valid` ones. */
INLINE uint4 read_unaligned(const global uchar *address, int bytes, int valid) {
    int skew = (size_t)address & (bytes - 1);
    const global uchar *first = address - skew;
    uvec words = read_words(first, bytes);
    uvec next = read_words(skew + valid > bytes ? first + bytes : first, bytes);
    words =
        bytes == VECTOR_BYTES ? (uvec)(words.lo, next.lo) : (uvec)(words.s01, next.s01, next.lo);
    if (bytes == VECTOR_BYTES)
        words = lanes_if(skew & 8) ? words.s23456777 : words;
    words = lanes_if(skew & 4) ? words.s12345677 : words;
    UNROLLED(n, 4, 4)
        words[n] = shift_words(words[n], words[n + 1], 8 * (skew & 3));
    return words.lo;
}

/* Zeros past `valid` bytes. */
INLINE uint4 first_bytes(uint4 words, int valid) {
    int4 left = valid - (int4)(0, 4, 8, 12);
    return words & as_uint4(left >= 4 ? -1 : ((int4)1 << 8 * max(left, 0)) - 1);
}

/* Of `lanes` elements, or of a vector if that has fewer. */
INLINE int valid_bytes(Factor f, idx lanes) {
    return min((int)min(lanes, (idx)VECTOR_BYTES) * size_of(type_of(f.traits)), VECTOR_BYTES);
}

/* Zeros if `k` is not before `end`. Otherwise the depths past that hold anything. */
INLINE uint4 read_along(Factor f, idx line, idx k, idx end, int bytes) {
    if (!is(f, WHOLE)) {
        idx at = min(k, end - 1), offset = f.start + line * f.layout->values.row + at;
        uint4 words = read_unaligned(factor_address(f, offset), bytes, valid_bytes(f, end - at));
        return lanes_if(k < end).lo ? words : 0;
    }
    uint4 words = 0;
    if (k < end)
        words = read_words(factor_address(f, factor_offset(f, line, k)), bytes).lo;
    return words;
}

/* A vector of depths for each of the lines from `line` on, of which `lines` exist. The depths past
 * `end` repeat the last. */
INLINE void read_across(Factor f, idx line, int lines, idx k, idx end,
                        uint4 words[COLUMNS_ACROSS]) {
    int size = size_of(type_of(f.traits)), bytes = COLUMNS_ACROSS * size;
    uint4 rows[VECTOR_BYTES];
    UNROLLED(n, VECTOR_BYTES, VECTOR_BYTES) {
        idx offset = f.start + line + min(k + n, end - 1) * f.layout->values.column;
        const global uchar *address = factor_address(f, offset);
        rows[n] = 0;
        if (n * size < VECTOR_BYTES && is(f, WHOLE))
            rows[n] = read_words(address, bytes).lo;
        else if (n * size < VECTOR_BYTES)
            rows[n] = read_unaligned(address, bytes, min(lines, COLUMNS_ACROSS) * size);
    }
    UNROLLED(column, COLUMNS_ACROSS, COLUMNS_ACROSS) {
        UNROLLED(n, 4, 4) {
            const uint4 *four = rows + 4 * n;
            int word = column / 4;
            bool high = column / 2 % 2;
            uint first = size == 2 ? rows[2 * n][column / 2]
                                   : interleave_bytes(four[0][word], four[1][word], high);
            uint second = size == 2 ? rows[2 * n + 1][column / 2]
                                    : interleave_bytes(four[2][word], four[3][word], high);
            words[column][n] = join_halves(first, second, column % 2);
        }
    }
}
