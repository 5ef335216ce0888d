/* Clusters of work-groups. In a launch without them, each work-group is one. */
#pragma once

#include "barriers.h"

/* What every GPU with clusters allows. */
#define MAX_CLUSTER 8

INLINE int cluster_index(void) {
    return __nvvm_read_ptx_sreg_clusterid_x();
}

INLINE int cluster_rank(void) {
    return __nvvm_read_ptx_sreg_cluster_ctarank();
}

/* The halves of meet_cluster. */
INLINE void arrive_in_cluster(void) {
    __asm__ volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

INLINE void await_cluster(void) {
    __asm__ volatile("barrier.cluster.wait;" ::: "memory");
}

/* Stores into the work-group with that `rank`, whose `barrier` counts the bytes. */
INLINE void send_to(int rank, local float *place, float value, uint barrier) {
    __asm__ volatile("{ .reg .b32 at, counter; mapa.shared::cluster.u32 at, %0, %3;"
                     " mapa.shared::cluster.u32 counter, %2, %3;"
                     " st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [at], %1,"
                     " [counter]; }" ::"r"((uint)(size_t)place),
                     "r"(as_uint(value)), "r"(barrier), "r"(rank)
                     : "memory");
}
