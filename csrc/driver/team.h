/* The threads that share out a kernel's work-groups, or a large copy. */
#ifndef DNNL_LZ_DRIVER_TEAM_H
#define DNNL_LZ_DRIVER_TEAM_H

#include "support.h"

#pragma GCC visibility push(default)
#include "portable_driver.h"
#pragma GCC visibility pop

typedef void (*RangeWork)(const void *argument, uint64_t begin, uint64_t end);

/* Covers the indices below `count` with calls of `work`, on this thread and up to `threads` - 1
 * others; 0 stands for all that the process may use. Callers have the team in turn. */
void parallel_for(uint64_t count, unsigned threads, RangeWork work, const void *argument);

/* Gives the team the cores that this thread has now, unless an earlier call or job has done so. A
 * framework may later bind the thread to one. */
void team_take_cores(void);

/* This thread's later calls use `threads` in place of the driver's own. The result is false for
 * NULL, and where the stacks of either are known to be too small. */
bool team_borrow(const dnnl_lz_threads_t *threads);

#endif
