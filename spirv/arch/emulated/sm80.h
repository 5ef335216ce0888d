/* arch/sm80/matrix.h in plain OpenCL C. Copies end at once. */
#pragma once

#define TEAM_SIZE WARP
#include "team.h"

#define HAS_ASYNC_COPIES
#define MAX_PENDING_COPIES 4

/* An address that the instruction would fault on gives wrong sums here, which tests can see. */
#define MISALIGNMENT(address) ((size_t)(address) % VECTOR_BYTES)

static __attribute__((noinline)) void start_copy(local uchar *to, const global uchar *from,
                                                 int bytes) {
    to -= MISALIGNMENT(to);
    from -= MISALIGNMENT(from);
    _Pragma("nounroll") for (int n = 0; n < VECTOR_BYTES; n++) to[n] = n < bytes ? from[n] : 0;
}

INLINE void commit_copies(void) {}
INLINE void await_copies(int pending) {}

INLINE uint4 load_matrices(Team team, const local uchar *row, bool transposes) {
    show(team, row - MISALIGNMENT(row) - (local uchar *)team);
#define ROW(m, r) ((const local ushort *)((local uchar *)team + (int)shown(team, 8 * (m) + (r), 0)))
    int r = team_lane() / 4, w = team_lane() % 4;
    uint4 words;
    UNROLLED(m, 4, 4) {
        words[m] = transposes ? ROW(m, 2 * w)[r] | (uint)ROW(m, 2 * w + 1)[r] << 16
                              : ROW(m, r)[2 * w] | (uint)ROW(m, r)[2 * w + 1] << 16;
    }
    return words;
}

INLINE uint round_to_tf32(uint bits) {
    return isnan(as_float(bits)) ? 0x7fc00000 : (bits + 0x1000) & ~0x1fff;
}

INLINE uint4 multiply_words(Team team, int a_type, int b_type, uint4 a, uint2 b, uint4 sums) {
    show(team, (uint8)(a, b, b));
#define OF_ROW(row, word) shown(team, (row) % 8 * 4 + word % 4, (row) / 8 + word / 4 * 2)
#define OF_COLUMN(column, word) shown(team, (column) * 4 + word % 4, 4 + word / 4)
    int r = team_lane() / 4, w = team_lane() % 4;
    uvec total = (uvec)(sums, sums);
    _Pragma("nounroll") for (int word = 0; word < 8; word++) {
        uvec x = ((uint2)(OF_ROW(r, word), OF_ROW(r + 8, word))).s00110011;
        uvec y = ((uint2)(OF_COLUMN(2 * w, word), OF_COLUMN(2 * w + 1, word))).s01010101;
        total = dot_words(a_type, b_type, total, x, y);
    }
    return total.lo;
}

INLINE uint4 multiply_matrices(Team team, int type, uint4 a, uint2 b, uint4 sums) {
    return multiply_words(team, type, is_integer(type) ? S8 : type, a, b, sums);
}

INLINE uint4 multiply_by_unsigned(Team team, uint4 a, uint2 b, uint4 sums) {
    return multiply_words(team, S8, U8, a, b, sums);
}

INLINE uint subtract_pairs(int type, uint a, uint b) {
    uvec halves = (uvec)(a << 16, a, b << 16, b, 0, 0, 0, 0) & 0xffff0000;
    vec x = decode(type == F16 ? F16 : BF16, halves);
    uvec bits = encode(type == F16 ? F16 : BF16, x - x.s23232323);
    return bits.s0 >> 16 | (bits.s1 & 0xffff0000);
}

INLINE uint mask_and_flip(uint word, uint mask, uint flips) {
    return (word & mask) ^ flips;
}

INLINE uint join_halves(uint first, uint second, bool high) {
    return high ? first >> 16 | (second & 0xffff0000) : (first & 0xffff) | second << 16;
}

INLINE uint interleave_bytes(uint first, uint second, bool high) {
    uchar4 a = as_uchar4(first), b = as_uchar4(second);
    return as_uint(high ? (uchar4)(a.z, b.z, a.w, b.w) : (uchar4)(a.x, b.x, a.y, b.y));
}

INLINE uint shift_words(uint low, uint high, int shift) {
    return upsample(high, low) >> shift;
}
