/* Bounds the threads of Intel's OpenCL runtime, which are oneTBB's. OpenCL's own means do not: a
 * sub-device of one core still runs on two. */
#ifndef DNNL_LZ_DRIVER_TBB_H
#define DNNL_LZ_DRIVER_TBB_H

#include <stddef.h>
#include <stdint.h>

/* A tbb::global_control of max_allowed_parallelism, as libtbb.so.12 lays it out. While several
 * exist, the least applies. */
typedef struct {
    size_t threads; /* 0 while it is not in force */
    intptr_t reserved;
    int parameter;
} ThreadLimit;

/* 0 lifts it. It must stay at its address while it is in force. Other runtimes ignore it. */
void limit_threads(ThreadLimit *limit, unsigned threads);

#endif
