/* Words of small integers as pairs of 16-bit floats, by setting each into the digits of a power of
 * two. Pair n of a word's `count` pairs has the elements n and n + count. */
#pragma once

#include "common/types.h"

#define BOTH_HALVES 0x10001u

INLINE int bits_in(int type) {
    return is_nibble(type) ? 4 : 8 * size_of(type);
}

INLINE int pairs_in_word(int type) {
    return 16 >> log2_of(bits_in(type));
}

/* The float whose last digit is 1, twice. */
INLINE uint unit_pair(int operand) {
    return (operand == F16 ? 0x6400 : 0x4300) * BOTH_HALVES;
}

/* What makes the values of `type` unsigned codes. */
INLINE int bias_of(int type) {
    return type == S4 ? 8 : type == S8 ? 128 : 0;
}

/* The zero point nearest to `zero_point` that `type` holds. */
INLINE int held_zero_point(int type, int zero_point) {
    return clamp(zero_point, -bias_of(type), (1 << bits_in(type)) - 1 - bias_of(type));
}

/* A byte has one digit more than bf16, so its first is taken apart. */
INLINE bool is_too_long(int type, int operand) {
    return operand == BF16 && bits_in(type) == 8;
}

/* What expand_pair() takes for a held zero point. */
INLINE uint zero_pair(int type, int operand, int zero_point) {
    int code = zero_point + bias_of(type);
    if (is_too_long(type, operand))
        return (as_uint((float)(code - 128)) >> 16) * BOTH_HALVES;
    return unit_pair(operand) + code * BOTH_HALVES;
}

/* Exactly the values less the zero point, which is 0 unless `is_centred`. */
INLINE uint expand_pair(int type, int operand, uint word, int n, uint zero, bool is_centred) {
    if (type == operand)
        return word;
    word >>= n * bits_in(type);
    uint unit = unit_pair(operand), bias = bias_of(type) * BOTH_HALVES;
    if (!is_too_long(type, operand)) {
        uint codes = mask_and_flip(word, ((1 << bits_in(type)) - 1) * BOTH_HALVES, unit | bias);
        return subtract_pairs(operand, codes, zero);
    }
    uint rest = mask_and_flip(word, 0x7f * BOTH_HALVES, unit);
    uint first = mask_and_flip(word, 0x80 * BOTH_HALVES, unit | (bias ^ 0x80 * BOTH_HALVES));
    uint values = subtract_pairs(operand, rest, first);
    return type == S8 && !is_centred ? values : subtract_pairs(operand, values, zero);
}

/* The same two of 2 `count` elements of 16 bits. */
INLINE uint matching_pair(const uint *words, int count, int n) {
    if (count == 1)
        return words[0];
    return join_halves(words[n / 2], words[(n + count) / 2], n % 2);
}
