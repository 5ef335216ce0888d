/* The matrix instructions of a warp, and asynchronous copies to local memory. */
#pragma once

#include "common/types.h"

#define HAS_ASYNC_COPIES
#define EACH_FRAGMENT UNROLLED

/* The work-items that run an instruction together. Only an emulation keeps anything for them. */
typedef int Team;
#define UNIT_BYTES 0

INLINE Team join_team(local uchar *memory) {
    return 0;
}

INLINE int team_number(void) {
    return (uint)get_local_id(0) / WARP;
}

INLINE int team_lane(void) {
    return (uint)get_local_id(0) % WARP;
}

INLINE uint shared_address(const local uchar *address) {
    return (uint)(size_t)address;
}

/* Of 16 aligned bytes, of which all but the first `bytes` become zeros. */
INLINE void start_copy(local uchar *to, const global uchar *from, int bytes) {
    __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                     "l"(from), "r"(bytes)
                     : "memory");
}

INLINE void start_word_copy(local uchar *to, const global uchar *from) {
    __asm__ volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(to)), "l"(from)
                     : "memory");
}

INLINE void commit_copies(void) {
    __asm__ volatile("cp.async.commit_group;" ::: "memory");
}

#define MAX_PENDING_COPIES 4
#define AWAIT_IF(pending, count)                                                                   \
    if (pending == count)                                                                          \
    __asm__ volatile("cp.async.wait_group " #count ";" ::: "memory")

/* Waits for all but the last `pending` commits. */
INLINE void await_copies(int pending) {
    AWAIT_IF(pending, 0);
    AWAIT_IF(pending, 1);
    AWAIT_IF(pending, 2);
    AWAIT_IF(pending, 3);
    AWAIT_IF(pending, 4);
}

#define LOAD_MATRICES(form)                                                                        \
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];"    \
                     : "=r"(a), "=r"(b), "=r"(c), "=r"(d)                                          \
                     : "r"(shared_address(row))                                                    \
                     : "memory")

/* Four matrices of 8 rows of 16 bytes. Lane 8 m + r names row r of matrix m, and lane 4 r + w gets
 * word w of each one's row r, or of that row of its 16-bit transpose. */
INLINE uint4 load_matrices(Team team, const local uchar *row, bool transposes) {
    uint a, b, c, d;
    if (transposes)
        LOAD_MATRICES(".trans");
    else
        LOAD_MATRICES("");
    return (uint4)(a, b, c, d);
}

INLINE uint round_to_tf32(uint bits) {
    uint rounded;
    __asm__("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(as_float(bits)));
    return rounded;
}

#define MMA(form)                                                                                  \
    __asm__ volatile("mma.sync.aligned." form                                                      \
                     " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"            \
                     : "+r"(w), "+r"(x), "+r"(y), "+r"(z)                                          \
                     : "r"(a.s0), "r"(a.s1), "r"(a.s2), "r"(a.s3), "r"(b.s0), "r"(b.s1))

/* 16 rows of 8 words of `type` times 8 columns, which hold the same type or signed bytes. F32 means
 * tf32. With r = lane / 4 and w = lane % 4, a lane holds:
 *
 *   a      word w of rows r and r + 8, then word w + 4 of those
 *   b      words w and w + 4 of column r
 *   sums   columns 2 w and 2 w + 1 of row r, then of row r + 8 */
INLINE uint4 multiply_matrices(Team team, int type, uint4 a, uint2 b, uint4 sums) {
    uint w = sums.s0, x = sums.s1, y = sums.s2, z = sums.s3;
    if (type == BF16)
        MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
    else if (type == F16)
        MMA("m16n8k16.row.col.f32.f16.f16.f32");
    else if (type == F32)
        MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
    else if (type == S8)
        MMA("m16n8k32.row.col.s32.s8.s8.s32");
    else
        MMA("m16n8k32.row.col.s32.u8.s8.s32");
    return (uint4)(w, x, y, z);
}

/* The same with signed bytes in `a`, and unsigned ones in `b`. */
INLINE uint4 multiply_by_unsigned(Team team, uint4 a, uint2 b, uint4 sums) {
    uint w = sums.s0, x = sums.s1, y = sums.s2, z = sums.s3;
    MMA("m16n8k32.row.col.s32.s8.u8.s32");
    return (uint4)(w, x, y, z);
}

/* Of two F16 or BF16 each. */
INLINE uint subtract_pairs(int type, uint a, uint b) {
    uint result;
    if (type == F16)
        __asm__("sub.f16x2 %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b));
    else
        __asm__("fma.rn.bf16x2 %0, %2, %3, %1;" : "=r"(result) : "r"(a), "r"(b), "r"(0xbf80bf80));
    return result;
}

/* (word & mask) ^ flips. With both as literals, NVIDIA's compiler would take two instructions. */
INLINE uint mask_and_flip(uint word, uint mask, uint flips) {
    __asm__("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(flips));
    return word;
}

/* The low or the `high` halves of two words. */
INLINE uint join_halves(uint first, uint second, bool high) {
    return __nvvm_prmt(first, second, high ? 0x7632 : 0x5410);
}

/* The bytes of those halves, in turn. */
INLINE uint interleave_bytes(uint first, uint second, bool high) {
    return __nvvm_prmt(first, second, high ? 0x7362 : 0x5140);
}

/* The word that starts at bit `shift` of the two, which is less than 32. */
INLINE uint shift_words(uint low, uint high, int shift) {
    __asm__("shf.r.wrap.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(shift));
    return low;
}
