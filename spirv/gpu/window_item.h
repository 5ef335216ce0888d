/* A pooling work-item: one column of a vector of planes, through a strip of rows. */
#pragma once

#include "../common/window.h"

#define PREFETCHES SPEC(8)

/* A loop over `count` taps, unrolled by three so that the usual windows are straight code. */
#define EACH_TAP(tap, start, count)                                                                \
    for (int tap##_group = start; tap##_group < (count); tap##_group += 3)                         \
        UNROLLED(tap##_member, 3, (count) - tap##_group)                                           \
            for (int tap = tap##_group + tap##_member, once = 1; once; once = 0)

typedef struct {
    idx plane;
    int depth, first_row, column;
    bool active;
} Item;

INLINE Item find_item(const Pooling *p) {
    idx index = item_index();
    idx minor = split_off(&index, p->minor);
    int column = split_off(&index, p->columns);
    int strip = split_off(&index, p->strips);
    int depth = split_off(&index, p->depths);
    idx plane = index * p->major_pitch + minor * p->minor_pitch;
    return (Item){plane, depth, strip * (int)p->strip_rows, column, index < p->majors};
}

/* Taps outside a tensor are loaded from its edge and then masked, which keeps the code straight. */
INLINE int clamped(int coordinate, idx extent) {
    return clamp(coordinate, 0, (int)extent - 1);
}

/* Asks for a whole strip at once, since a work-item has only one row's loads in flight. Neighbours
 * share cache lines, so each takes one of the lanes that lie apart. */
INLINE void prefetch_rows(Tensor t, const Planes *planes, idx offset, int first, int end) {
    if (access_of(t.form) == STRIDED)
        offset += (get_local_id(0) & (LANES - 1)) * planes->planes.step;
    for (int row = first; row < end; row++)
        prefetch(address_of(t, offset + row * planes->strides[H]), 1);
}
