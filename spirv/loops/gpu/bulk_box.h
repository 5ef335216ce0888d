/* Boxes of one piece, which Hopper's copy engine moves for a few instructions of one work-item: the
 * mover. Other GPUs move them as box.h does. A gate in local memory counts what has come. */
#pragma once

#include "box.h"

#define GATE_BYTES 8

#if __CUDA_ARCH__ >= 900
#include "arch/sm90/bulk.h"
_Static_assert(GATE_BYTES == BARRIER_BYTES, "a gate is such a barrier");

INLINE bool is_mover(void) {
    return get_local_id(0) == 0;
}

INLINE void open_gates(local uchar *gates, int count) {
    if (get_local_id(0) < count) {
        start_barrier(shared_address(gates + get_local_id(0) * GATE_BYTES), 1);
        publish_barriers();
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

/* The mover calls this for all boxes that pass the `gate` together, and then the next. */
INLINE void fetch_box(Box box, local uchar *gate) {
    load_bytes(shared_address(box.memory), far_address(box, find_vector(box, 0)),
               vector_count(box) * VECTOR_BYTES, shared_address(gate));
}

INLINE void end_fetches(local uchar *gate) {
    arrive(shared_address(gate));
}

/* The `round` counts how often the gate has been passed. */
INLINE void await_fetches(local uchar *gate, int round) {
    await_phase(shared_address(gate), round & 1);
}

/* Writes out what the work-group has stored in the box. The mover may then fetch into the box that
 * was flushed before this one. */
INLINE void flush_box(Box box) {
    publish_stores();
    barrier(CLK_LOCAL_MEM_FENCE);
    if (is_mover()) {
        Slot slot = piece_slot(box, 0);
        slot.at = (slot.start + VECTOR_BYTES - 1) & -VECTOR_BYTES;
        int bytes = (slot.end & -VECTOR_BYTES) - slot.at;
        if (bytes > 0)
            store_bytes(far_address(box, slot), shared_address(box.memory + slot.at), bytes);
        commit_stores();
        await_stores(1);
    }
    int from_last = get_local_size(0) - 1 - get_local_id(0);
    if (from_last < 2)
        drain_end(box, 0, from_last);
}

/* With a barrier after it, this frees all boxes. */
INLINE void await_flushes(void) {
    await_stores(0);
}
#else
#define is_mover() true
#define open_gates(gates, count)
#define fetch_box(box, gate) ((void)(gate), fill_box(box))
#define end_fetches(gate)
#define await_fetches(gate, round) ((void)(round), await_boxes())
#define await_flushes()

INLINE void flush_box(Box box) {
    barrier(CLK_LOCAL_MEM_FENCE);
    drain_box(box);
}
#endif
