/* The GPU schedule: many work-items, each with one short vector in registers. */
#pragma once

#define WIDTH 8
#define LANE_IDS ((ivec)(0, 1, 2, 3, 4, 5, 6, 7))
#define GROUP_SIZE 256
#define WARP 32
#define IS_POWER_OF_TWO(n) (((n) & ((n) - 1)) == 0)
_Static_assert(WARP == 32, "this is NVIDIA's");
_Static_assert(IS_POWER_OF_TWO(GROUP_SIZE) && GROUP_SIZE >= 4 * WARP && GROUP_SIZE <= 256,
               "teams halve a work-group, which every GPU must allow");
/* The widest access. */
#define VECTOR_BYTES 16

#define KERNEL __attribute__((vec_type_hint(float8))) kernel void

/* UNROLLED, up to 8 times, for a statement so large that Intel's compiler would keep the loop. */
#define REPEAT_ONCE(number, i, limit, count, statement)                                            \
    if (number < (limit) && number < (count)) {                                                    \
        const int i = number % (limit);                                                            \
        statement;                                                                                 \
    }
// clang-format off
#define REPEATED(i, limit, count, statement)                                                       \
    REPEAT_ONCE(0, i, limit, count, statement) REPEAT_ONCE(1, i, limit, count, statement)          \
    REPEAT_ONCE(2, i, limit, count, statement) REPEAT_ONCE(3, i, limit, count, statement)          \
    REPEAT_ONCE(4, i, limit, count, statement) REPEAT_ONCE(5, i, limit, count, statement)          \
    REPEAT_ONCE(6, i, limit, count, statement) REPEAT_ONCE(7, i, limit, count, statement)
// clang-format on
