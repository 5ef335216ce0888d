/* The GPU schedule: many work-items, each with one short vector in registers. */
#pragma once

#define WIDTH 8
#define LANE_IDS ((ivec)(0, 1, 2, 3, 4, 5, 6, 7))
#define GROUP_SIZE 256
#define WARP 32
/* The widest access. */
#define VECTOR_BYTES 16

#define KERNEL __attribute__((vec_type_hint(float8))) kernel void
