/* Hopper's bulk copies of bytes, whose addresses and counts are multiples of 16. Local memory goes
 * by its 32-bit addresses here. */
#pragma once

#include "barriers.h"

/* The `barrier` stays in its phase until they have come. */
INLINE void load_bytes(uint to, const global uchar *from, int bytes, uint barrier) {
    __asm__ volatile("mbarrier.expect_tx.shared::cta.b64 [%3], %2;"
                     " cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1], %2, [%3];" ::"r"(to),
                     "l"(from), "r"(bytes), "r"(barrier)
                     : "memory");
}

/* Shows a work-item's stores in local memory to the copies that start after the next meeting. */
INLINE void publish_stores(void) {
    __asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

INLINE void store_bytes(global uchar *to, uint from, int bytes) {
    __asm__ volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(to),
                     "r"(from), "r"(bytes)
                     : "memory");
}

INLINE void commit_stores(void) {
    __asm__ volatile("cp.async.bulk.commit_group;" ::: "memory");
}

#define MAX_PENDING_STORES 4

/* Until all but the last `pending` commits have read their local memory. */
INLINE void await_stores(int pending) {
    UNROLLED(n, MAX_PENDING_STORES, MAX_PENDING_STORES) {
        if (n == pending)
            __asm__ volatile("cp.async.bulk.wait_group.read %0;" ::"n"(n) : "memory");
    }
}
