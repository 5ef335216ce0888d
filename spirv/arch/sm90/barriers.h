/* Hopper's barriers in local memory, which go by their 32-bit addresses, and that of a cluster. */
#pragma once

#include "common/base.h"

#define BARRIER_BYTES 8

INLINE void start_barrier(uint barrier, int arrivals) {
    __asm__ volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals)
                     : "memory");
}

/* Until the barrier has left the phase of that parity. A new one counts as past an odd phase. */
INLINE void await_phase(uint barrier, uint parity) {
    uint is_over;
    do
        __asm__ volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
                         " selp.u32 %0, 1, 0, p; }"
                         : "=r"(is_over)
                         : "r"(barrier), "r"(parity)
                         : "memory");
    while (!is_over);
}

INLINE void arrive(uint barrier) {
    __asm__ volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/* At the same barrier of the work-group with that `rank` in the cluster. */
INLINE void arrive_at(uint barrier, int rank) {
    __asm__ volatile("{ .reg .b32 at; mapa.shared::cluster.u32 at, %0, %1;"
                     " mbarrier.arrive.shared::cluster.b64 _, [at]; }" ::"r"(barrier),
                     "r"(rank)
                     : "memory");
}

INLINE void arrive_expecting(uint barrier, int bytes) {
    __asm__ volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier),
                     "r"(bytes)
                     : "memory");
}

/* Shows new barriers to the copies and to the cluster, at the next meeting. */
INLINE void publish_barriers(void) {
    __asm__ volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

/* Of `count` work-items, at the work-group's barrier `number`. Barrier 0 is barrier()'s. */
INLINE void meet(int number, int count) {
    __asm__ volatile("bar.sync %0, %1;" ::"r"(number), "r"(count) : "memory");
}

/* Of all work-items of the cluster. It orders no accesses, which would wait for global memory. */
INLINE void meet_cluster(void) {
    __asm__ volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}
