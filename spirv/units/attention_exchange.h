/* For the units of attention whose sharers meet in local memory. There each own line has a place
 * for each sharer's value, and a line for the step's cells. */
#pragma once

#include <attention_panel.h>

#define CELLS_PITCH (STEP * OPERAND_SIZE + LINE_PADDING)
#define EXCHANGE_BYTES (TILE_LINES * CELLS_PITCH + padded_to(OWN * ITEMS * sizeof(float), 16))

INLINE int own_line(int i) {
    return own_slot() + i * SLOTS;
}

INLINE local uchar *cells_of(const Unit *unit, int i) {
    return unit->exchange + own_line(i) * CELLS_PITCH;
}

INLINE float4 cell_values(const local float *values, int q) {
    int4 lines = cell_lines(q);
    return (float4)(values[lines.s0], values[lines.s1], values[lines.s2], values[lines.s3]);
}

INLINE void share(Unit *unit, float *values, bool adds) {
    local float *shown = (local float *)(unit->exchange + TILE_LINES * CELLS_PITCH);
    /* The barriers of a step keep one step's maxima from the next one's, and from the sums. */
    EACH_OWN(i)
    shown[own_line(i) * SHARERS + own_sharer()] = values[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_OWN(i) {
        const local float *all = shown + own_line(i) * SHARERS;
        values[i] = all[0];
        UNROLLED(n, MAX_SHARERS - 1, SHARERS - 1)
            values[i] = adds ? values[i] + all[n + 1] : fmax(values[i], all[n + 1]);
    }
}
