/* Aligned loads from rows of outputs that start anywhere. A member's steps are a multiple of LANES
 * apart, so all its rows stand equally far past a vector's start: by its skew. It reduces the
 * vectors as they lie, and the team lines its accumulators up in local memory. */
#pragma once

/* Lanes then belong to no particular output until the end, so a kernel must define CAN_SKEW. */
#define SKEWS SPEC(1)
#ifdef CAN_SKEW
#define SKEWED SKEWS
#else
#define SKEWED false
#endif

/* The padding puts the lanes of neighbouring vectors in different banks. */
#define SKEWED_PITCH (GROUP_SIZE + 4)

/* A work-group's outputs, from k on, and the offset of the first. */
typedef struct {
    idx k, start;
    int count;
} Strip;

INLINE Strip find_strip(const Reduction *shape, idx tile) {
    idx first = split_off(&tile, shape->row_tiles) * shape->tile_outputs;
    idx k = tile * shape->row_outputs + first;
    return (Strip){k, locate(KEPT, &shape->kept, k),
                   min(shape->tile_outputs, shape->row_outputs - first)};
}

INLINE int skew_of(const Reduction *shape, Strip strip, int member) {
    return ((uint)strip.start + member * (uint)shape->reduced.step) & (LANES - 1);
}

/* Leaves the n-th output of the strip in lane 0 of the work-group's n-th item. */
INLINE Acc merge_skewed(const Reduction *shape, Strip strip, Acc acc, local float *boxes, int id) {
    UNROLLED(f, SAVED_FIELDS, SAVED_FIELDS) {
        UNROLLED(lane, WIDTH, LANES)
            boxes[(f * WIDTH + lane) * SKEWED_PITCH + id] = acc.field[f][lane];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    acc = identity();
    for (int first = 0; id < strip.count && first < get_local_size(1); first += LANES) {
        UNROLLED(n, WIDTH, LANES) {
            int at = id + skew_of(shape, strip, n);
            int item = (first + n) * get_local_size(0) + (at >> log2_of(LANES));
            Acc other = acc;
            UNROLLED(f, SAVED_FIELDS, SAVED_FIELDS)
                other.field[f] = boxes[(f * WIDTH + (at & (LANES - 1))) * SKEWED_PITCH + item];
            acc = merge(acc, other);
        }
    }
    return settle(acc);
}
