/* arch/sm80/matrix.h in plain OpenCL C, for sub-groups of 32. Copies end at once. */
#pragma once

#include "words.h"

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

static __attribute__((noinline)) uint4 load_matrices(const local uchar *row, bool transposes) {
    int lane = get_sub_group_local_id(), r = lane / 4, w = lane % 4;
    const local ushort *rows[WARP];
    row -= MISALIGNMENT(row);
    for (int n = 0; n < WARP; n++)
        rows[n] = (const local ushort *)sub_group_broadcast((ulong)row, n);
    uint4 words;
    UNROLLED(m, 4, 4) {
        const local ushort **own = rows + 8 * m;
        words[m] = transposes ? own[2 * w][r] | (uint)own[2 * w + 1][r] << 16
                              : own[r][2 * w] | (uint)own[r][2 * w + 1] << 16;
    }
    return words;
}

INLINE uint round_to_tf32(uint bits) {
    return isnan(as_float(bits)) ? 0x7fc00000 : (bits + 0x1000) & ~0x1fff;
}

static __attribute__((noinline)) uint4 multiply_matrices(int type, uint4 a, uint2 b, uint4 sums) {
    int lane = get_sub_group_local_id(), r = lane / 4, w = lane % 4;
    uint rows[16][8], columns[8][8];
    for (int n = 0; n < WARP; n++) {
        UNROLLED(i, 4, 4)
            rows[n / 4 + i % 2 * 8][n % 4 + i / 2 * 4] = sub_group_broadcast(a[i], n);
        UNROLLED(i, 2, 2)
            columns[n / 4][n % 4 + i * 4] = sub_group_broadcast(b[i], n);
    }
    uvec total = (uvec)(sums, sums);
    for (int word = 0; word < 8; word++) {
        uvec x = ((uint2)(rows[r][word], rows[r + 8][word])).s00110011;
        uvec y = ((uint2)(columns[2 * w][word], columns[2 * w + 1][word])).s01010101;
        total = dot_words(type, is_integer(type) ? S8 : type, total, x, y);
    }
    return total.lo;
}
