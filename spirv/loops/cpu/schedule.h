/* The CPU schedule: work-groups of one work-item, each walking a long run in wide vectors. */
#pragma once

#define CPU_SCHEDULE
#define WIDTH 16
#define LANE_IDS ((ivec)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15))

/* The hint keeps the runtime from vectorizing across work-items as well. */
#define KERNEL __attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(float16))) kernel void
