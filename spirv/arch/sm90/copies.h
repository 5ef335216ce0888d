/* Hopper's bulk copies of tensors, and the barriers in local memory that count their bytes. Local
 * memory goes by its 32-bit addresses here. */
#pragma once

#include "bulk.h"
#include "common/index.h"
#include "common/types.h"

/* As dnnl_lz_tensor_map_t of csrc/portable_driver.h, which explains it. */
#define MAX_MAP_RANK 5
typedef struct __attribute__((aligned(64))) {
    uint rank, argument, type, swizzle;
    uint extents[MAX_MAP_RANK], box[MAX_MAP_RANK];
    ulong strides[MAX_MAP_RANK - 1];
    uint pixels;
    short lower[SPATIAL_RANK], upper[SPATIAL_RANK];
    ushort steps[SPATIAL_RANK];
} TensorMap;

enum MapType { MAP_8_BITS, MAP_16_BITS, MAP_32_BITS, MAP_TF32 };

/* The address of what the driver has made of the TensorMap that is the kernel's argument `n`. */
#define TENSOR_MAP(n)                                                                              \
    ({                                                                                             \
        ulong address;                                                                             \
        __asm__("{ .reg .b64 at; mov.b64 at, __tensor_map_" #n "; cvta.param.u64 %0, at; }"        \
                : "=l"(address));                                                                  \
        address;                                                                                   \
    })

/* By its first element `at`, from the innermost axis out. A tiled map has three axes. One of
 * windows has `spatial` axes more than two, and the pixels are moved by `taps`. */
typedef struct {
    ulong map;
    int at[MAX_MAP_RANK];
    int spatial;
    int taps[SPATIAL_RANK];
} Box;

INLINE Box tiled_box(ulong map, int x, int y, int z) {
    Box box;
    box.map = map;
    box.spatial = 0;
    UNROLLED(n, MAX_MAP_RANK, MAX_MAP_RANK)
        box.at[n] = n == 0 ? x : n == 1 ? y : z;
    UNROLLED(n, SPATIAL_RANK, SPATIAL_RANK)
        box.taps[n] = 0;
    return box;
}

#define PAIR 2

/* Counts for such a meeting as `meet` waits for, and goes on. */
INLINE void pass_by(int number, int count) {
    __asm__ volatile("bar.arrive %0, %1;" ::"r"(number), "r"(count) : "memory");
}

INLINE void meet_warp(void) {
    __asm__ volatile("bar.warp.sync -1;" ::: "memory");
}

/* True in one work-item of a warp, always the same. */
INLINE bool is_elected(void) {
    uint is;
    __asm__ volatile("{ .reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p; }" : "=r"(is));
    return is;
}

INLINE void prefetch_map(ulong map) {
    __asm__ volatile("prefetch.tensormap [%0];" ::"l"(map));
}

#define BOX_OPERANDS(box) "l"(box.map), "r"(box.at[0]), "r"(box.at[1]), "r"(box.at[2])

/* Into the cache that all compute units share, which no store can leave stale. */
INLINE void prefetch_box(Box box) {
    __asm__ volatile(
        "cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::BOX_OPERANDS(box));
}

// clang-format off
#define LOAD_BOX(rank, mode, places, moves, cluster, mask)                                         \
    __asm__ volatile("cp.async.bulk.tensor." rank ".shared::cluster.global" mode                   \
                     ".mbarrier::complete_tx::bytes" cluster                                       \
                     " [%9], [%0, {%1, %2, %3" places "}], [%10]" moves mask ";"                   \
                     ::BOX_OPERANDS(box), "r"(box.at[3]), "r"(box.at[4]),                          \
                     "h"((ushort)box.taps[0]), "h"((ushort)box.taps[1]), "h"((ushort)box.taps[2]), \
                     "r"(to), "r"(barrier), "h"((ushort)3)                                         \
                     : "memory")
#define LOAD_ANY_BOX(cluster, mask)                                                                \
    if (box.spatial == 0) LOAD_BOX("3d", "", "", "", cluster, mask);                               \
    else if (box.spatial == 1) LOAD_BOX("3d", ".im2col", "", ", {%6}", cluster, mask);             \
    else if (box.spatial == 2) LOAD_BOX("4d", ".im2col", ", %4", ", {%6, %7}", cluster, mask);     \
    else LOAD_BOX("5d", ".im2col", ", %4, %5", ", {%6, %7, %8}", cluster, mask)
// clang-format on

/* What lies beside the tensor arrives as zeros. A box `for_pair` lands in both work-groups. */
INLINE void load_box(Box box, uint to, uint barrier, bool for_pair) {
    if (for_pair) {
        LOAD_ANY_BOX(".multicast::cluster", ", %11");
    } else {
        LOAD_ANY_BOX("", "");
    }
}

/* What lies beside the tensor is dropped. */
INLINE void store_box(Box box, uint from) {
    __asm__ volatile(
        "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];"
        " cp.async.bulk.commit_group;" ::BOX_OPERANDS(box),
        "r"(from)
        : "memory");
}

/* Until all but the last `pending` stores have read their boxes. */
INLINE void await_boxes(int pending) {
    await_stores(pending);
}

/* Where a copy with a swizzle of `row_bytes` puts the byte at `offset` of an aligned box. */
INLINE uint swizzled(uint offset, int row_bytes) {
    return offset ^ (offset >> 3 & (row_bytes - 16));
}
