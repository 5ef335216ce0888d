/* The matrix instruction of Intel's XMX units, dpas, for sub-groups of SUB_GROUP: 8 or 16. */
#pragma once

#include "common/types.h"

/* Each lane has its share of the 32 bytes of each of 8 rows. */
#if SUB_GROUP == 8
typedef int8 RowShares;
typedef int RowShare;
#define UNSIGNED_ROWS uint8
#else
typedef short8 RowShares;
typedef short RowShare;
#define UNSIGNED_ROWS ushort8
#endif

#ifdef ON_XE

#define UNIT_KERNEL __attribute__((intel_reqd_sub_group_size(SUB_GROUP))) kernel void
#define EACH_FRAGMENT UNROLLED

/* The work-items that run an instruction together. Only an emulation keeps anything for them. */
typedef int Team;
#define UNIT_BYTES 0

INLINE Team join_team(local uchar *memory) {
    return 0;
}

INLINE int team_number(void) {
    return get_sub_group_id();
}

INLINE int team_lane(void) {
    return get_sub_group_local_id();
}
#define MAD(name) __attribute__((overloadable, convergent)) intel_sub_group_##name
float8 MAD(bf16_bf16_matrix_mad_k16)(RowShares, int8, float8);
float8 MAD(f16_f16_matrix_mad_k16)(RowShares, int8, float8);
int8 MAD(i8_i8_matrix_mad_k32)(RowShares, int8, int8);
int8 MAD(u8_i8_matrix_mad_k32)(UNSIGNED_ROWS, int8, int8);

/* 8 rows of `type` times one column in each lane: 8 words of the same type, or of signed bytes. */
INLINE uint8 multiply_matrices(Team team, int type, RowShares a, int8 b, uint8 sums) {
    if (type == BF16)
        return as_uint8(intel_sub_group_bf16_bf16_matrix_mad_k16(a, b, as_float8(sums)));
    if (type == F16)
        return as_uint8(intel_sub_group_f16_f16_matrix_mad_k16(a, b, as_float8(sums)));
    if (type == S8)
        return as_uint8(intel_sub_group_i8_i8_matrix_mad_k32(a, b, as_int8(sums)));
    UNSIGNED_ROWS bytes = PASTE(as_, UNSIGNED_ROWS)(a);
    return as_uint8(intel_sub_group_u8_i8_matrix_mad_k32(bytes, b, as_int8(sums)));
}

#else
#define UNIT_KERNEL KERNEL
#include "arch/emulated/xe.h"
#endif
