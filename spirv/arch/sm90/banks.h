/* Chains of Hopper's products, in which the sums of one become a factor of the next. Sums stand in
 * four banks of named registers, as in matrix.h, and factors in two. All numbers are literals. */
#pragma once

#include "arch/sm75/launch.h"
#include "copies.h"
#include "matrix.h"

typedef uint LocalAddress;
typedef ulong Map;
/* Only an emulation keeps anything here. */
typedef int Banks;
#define BANKS_BYTES 0

/* Returns the rest of `memory`, which starts on a multiple of 1024 bytes. */
INLINE local uchar *start_banks(Banks *banks, local uchar *memory) {
    declare_sums();
    __asm__ volatile(".reg .b32 sum2_<64>, sum3_<64>, factor0_<32>, factor1_<32>;");
    return memory;
}

INLINE LocalAddress address_of_local(const local uchar *place) {
    return (uint)(size_t)place;
}

/* In this form NVIDIA's compiler knows that all of a warp has the same. */
INLINE int uniform_warp(void) {
    return __nvvm_shfl_sync_idx_i32(~0u, (uint)get_local_id(0) / WARP, 0, WARP - 1);
}

INLINE float read_sum(const Banks *banks, int bank, int n) {
    return as_float(READ_SUM(bank, n));
}

INLINE void write_sum(Banks *banks, int bank, int n, float value) {
    __asm__ volatile("mov.b32 sum%1_%2, %0;" ::"f"(value), "n"(bank), "n"(n));
}

/* NVIDIA's compiler would keep the old value for a product that does not add to it. */
INLINE void forget_sum(Banks *banks, int bank, int n) {
    __asm__ volatile("{ .reg .b32 any; mov.b32 sum%0_%1, any; }" ::"n"(bank), "n"(n));
}

INLINE void scale_sum(Banks *banks, int bank, int n, float factor) {
    __asm__ volatile("mul.f32 sum%1_%2, sum%1_%2, %0;" ::"f"(factor), "n"(bank), "n"(n));
}

/* Four words in turn make 16 depths, and lie as the first factor of mma does. */
INLINE void write_factor(Banks *banks, int bank, int n, uint pair) {
    __asm__ volatile("mov.b32 factor%1_%2, %0;" ::"r"(pair), "n"(bank), "n"(n));
}

/* Keeps clang from putting off the computation of `value` until after a later wait. */
INLINE void settle(float value) {
    __asm__ volatile("" ::"f"(value));
}

/* multiply_block, of two factors whose rows in local memory are lines. */
INLINE void multiply_lines(Banks *banks, int bank, int columns, int type, ulong a, ulong b,
                           bool adds) {
    if (columns == 64)
        multiply_block(bank, 64, type, a, b, adds);
    else
        multiply_block(bank, 128, type, a, b, adds);
}

// clang-format off
#define CHAINED(n, types)                                                                          \
    __asm__ volatile("{ .reg .pred p; setp.ne.b32 p, 1, 0;"                                        \
                     " wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." types " {" SUMS_##n "},"   \
                     " {factor%1_%2, factor%1_%4, factor%1_%5, factor%1_%6}, %0, p, 1, 1, 1; }"    \
                     ::"l"(b), "n"(factor), "n"(4 * k), "n"(bank), "n"(4 * k + 1),                 \
                     "n"(4 * k + 2), "n"(4 * k + 3))
#define CHAINED_IF(n)                                                                              \
    if (boxes == n / 64) {                                                                           \
        if (type == F16) CHAINED(n, "f16.f16");                                                    \
        else CHAINED(n, "bf16.bf16");                                                              \
    }

/* Adds the product of fragment `k` of a bank of factors with `b`, whose rows are depths. It has
 * so many `boxes` of 64 columns. */
INLINE void multiply_chained(Banks *banks, int bank, int boxes, int type, int factor, int k,
                             ulong b) {
    CHAINED_IF(64) CHAINED_IF(128) CHAINED_IF(192) CHAINED_IF(256)
} // clang-format on

/* For all but the last `pending` commits. */
INLINE void await_products(int pending) {
    if (pending == 0)
        AWAIT_MULTIPLYING(0);
    else if (pending == 1)
        AWAIT_MULTIPLYING(1);
    else
        AWAIT_MULTIPLYING(2);
}

/* The map that is the kernel's argument `n`, of the tensor at `data`. */
#define MAP_OF(n, map, data) TENSOR_MAP(n)
