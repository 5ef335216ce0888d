/* The matrix instructions of a team of four warps on Hopper, which read both factors from local
 * memory while the team goes on.
 *
 * Their sums are registers with names of their own, in up to two blocks of 64 rows. The compiler
 * would copy its variables between instructions, and NVIDIA's would then wait for each one. */
#pragma once

#include "common/types.h"

#define TEAM_SIZE 128
#define BLOCK_ROWS 64
#define MAX_BLOCKS 2
/* A block's columns come in up to so many strips. */
#define STRIP 32
#define MAX_STRIPS 8
#define SUMS_PER_STRIP 16
/* Of the depth, in one instruction. */
#define INSTRUCTION_BYTES 32

/* Set for a factor of 16 bits whose rows in local memory are depths. Instructions need them as
 * numbers, so they name them again below. */
#define SRC_ACROSS SPEC(10)
#define WEIGHTS_ACROSS SPEC(14)
#define ACROSS ", 1, 1, __spec_10, __spec_14"

INLINE void declare_sums(void) {
    __asm__ volatile(".reg .b32 sum0_<128>, sum1_<128>;");
}

/* Of 8 rows by 8 columns in turn, first down and then across, a warp's work-item 4 r + c has
 * columns 2 c and 2 c + 1 of row r. Each warp has 16 rows. */
#define READ_SUM(block, n)                                                                         \
    ({                                                                                             \
        uint sum;                                                                                  \
        __asm__ volatile("mov.b32 %0, sum%1_%2;" : "=r"(sum) : "n"(block), "n"(n));                \
        sum;                                                                                       \
    })

/* The description of 16-byte aligned rows of `row_bytes`, swizzled by as many. If those are depths,
 * further lines follow after `box_bytes`. Adding n moves it by 16 n bytes. */
INLINE ulong describe_rows(uint address, int row_bytes, int box_bytes) {
    uint low = (address & 0x3ffff) >> 4 | box_bytes >> 4 << 16;
    uint high = 8 * row_bytes >> 4 | (8u - log2_of(row_bytes)) << 30;
    return as_ulong((uint2)(low, high));
}

INLINE void begin_multiplying(void) {
    __asm__ volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

INLINE void commit_multiplying(void) {
    __asm__ volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

#define AWAIT_MULTIPLYING(pending)                                                                 \
    __asm__ volatile("wgmma.wait_group.sync.aligned " #pending ";" ::: "memory")

// clang-format off
#define SUM(n) ",sum%3_" #n
#define TEN(t) SUM(t##0) SUM(t##1) SUM(t##2) SUM(t##3) SUM(t##4)                                   \
               SUM(t##5) SUM(t##6) SUM(t##7) SUM(t##8) SUM(t##9)
#define SUMS_32 "sum%3_0" SUM(1) SUM(2) SUM(3) SUM(4) SUM(5) SUM(6) SUM(7) SUM(8) SUM(9)           \
                SUM(10) SUM(11) SUM(12) SUM(13) SUM(14) SUM(15)
#define SUMS_64 SUMS_32 SUM(16) SUM(17) SUM(18) SUM(19) TEN(2) SUM(30) SUM(31)
#define SUMS_96 SUMS_64 SUM(32) SUM(33) SUM(34) SUM(35) SUM(36) SUM(37) SUM(38) SUM(39)            \
                SUM(40) SUM(41) SUM(42) SUM(43) SUM(44) SUM(45) SUM(46) SUM(47)
#define SUMS_128 SUMS_96 SUM(48) SUM(49) TEN(5) SUM(60) SUM(61) SUM(62) SUM(63)
#define SUMS_160 SUMS_128 SUM(64) SUM(65) SUM(66) SUM(67) SUM(68) SUM(69) TEN(7)
#define SUMS_192 SUMS_160 TEN(8) SUM(90) SUM(91) SUM(92) SUM(93) SUM(94) SUM(95)
#define SUMS_224 SUMS_192 SUM(96) SUM(97) SUM(98) SUM(99) TEN(10) SUM(110) SUM(111)
#define SUMS_256 SUMS_224 SUM(112) SUM(113) SUM(114) SUM(115) SUM(116) SUM(117) SUM(118) SUM(119)  \
                 SUM(120) SUM(121) SUM(122) SUM(123) SUM(124) SUM(125) SUM(126) SUM(127)

#define WGMMA(n, form, options)                                                                    \
    __asm__ volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0;"                                       \
                     " wgmma.mma_async.sync.aligned.m64n" #n form " {" SUMS_##n "}, %0, %1, p"     \
                     options "; }" ::"l"(src), "l"(weights), "r"((int)adds), "n"(block))
#define WGMMA_IF(n)                                                                                \
    if (columns == n) {                                                                            \
        if (type == BF16) WGMMA(n, "k16.f32.bf16.bf16", ACROSS);                                   \
        else if (type == F16) WGMMA(n, "k16.f32.f16.f16", ACROSS);                                 \
        else if (type == F32) WGMMA(n, "k8.f32.tf32.tf32", ", 1, 1");                              \
        else if (type == S8) WGMMA(n, "k32.s32.s8.s8", "");                                        \
        else WGMMA(n, "k32.s32.u8.u8", "");                                                        \
    }

/* Sets a block's sums to a product, or `adds` that to them. F32 means tf32. */
INLINE void multiply_block(int block, int columns, int type, ulong src, ulong weights, bool adds) {
    WGMMA_IF(32) WGMMA_IF(64) WGMMA_IF(96) WGMMA_IF(128)
    WGMMA_IF(160) WGMMA_IF(192) WGMMA_IF(224) WGMMA_IF(256)
}

#define WGMMA_SQUARE(form)                                                                         \
    __asm__ volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0;"                                       \
                     " wgmma.mma_async.sync.aligned.m64n16k16.f32" form " {sum%3_%4"               \
                     SUM(%5) SUM(%6) SUM(%7) SUM(%8) SUM(%9) SUM(%10) SUM(%11) "}, %0, %1, p"      \
                     ACROSS "; }" ::"l"(src), "l"(weights), "r"((int)adds), "n"(block),            \
                     "n"(8 * n), "n"(8 * n + 1), "n"(8 * n + 2), "n"(8 * n + 3), "n"(8 * n + 4),   \
                     "n"(8 * n + 5), "n"(8 * n + 6), "n"(8 * n + 7))

/* The same for only the block's `n`th SQUARE columns, in 16 bits. */
#define SQUARE 16
INLINE void multiply_square(int block, int n, int type, ulong src, ulong weights, bool adds) {
    if (type == BF16) WGMMA_SQUARE(".bf16.bf16");
    else WGMMA_SQUARE(".f16.f16");
} // clang-format on

/* Four matrices of 8 by 8 elements of 16 bits, which lie as sums do. Work-item 8 m + r names row r
 * of matrix m. */
INLINE void store_matrices(uint row, uint4 pairs) {
    __asm__ volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
                     "r"(pairs.s0), "r"(pairs.s1), "r"(pairs.s2), "r"(pairs.s3)
                     : "memory");
}

INLINE uint pack_f16(float low, float high) {
    uint pair;
    __asm__("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

/* What nine or ten warps on a compute unit can have each. They cannot trade them, since NVIDIA's
 * linker, the only way to a binary that can be saved, ignores setmaxnreg. */
#define SHARED_REGISTERS 168
