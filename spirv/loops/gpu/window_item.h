/* A pooling work-item: one column of a vector of planes, through a strip of rows. */
#pragma once

#include "common/window.h"
#include "mend.h"

typedef struct {
    idx plane;
    int depth, first_row, column;
    bool active;
} Item;

INLINE Item find_item(const Pooling *p, idx index) {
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

/* The rows of a tensor that a strip touches: from its first step times `per_step` plus `first`,
 * up to the next strip's first step times `per_step` plus `end`. */
typedef struct {
    idx height, width;
    int per_step, first, end;
} Footprint;

/* A staged tensor is dense, and a work-group has whole strips. So lane 0's piece starts with the
 * work-group's first strip and ends with its last. */
INLINE idx piece_bound(const Pooling *p, Footprint rows, bool is_end) {
    idx strips = divide(get_local_size(0), p->columns.by);
    idx total = p->majors * p->depths.extent * p->strips.extent;
    idx image = min((group_index() + is_end) * strips - is_end, total - is_end);
    idx row = (split_off(&image, p->strips) + is_end) * p->strip_rows * rows.per_step;
    row = clamp(row + (is_end ? rows.end : rows.first), (idx)is_end, rows.height - !is_end);
    return (image * rows.height + row) * rows.width;
}

INLINE Stage make_stage(const Pooling *p, Footprint rows, local uchar *memory, Tensor t,
                        int pitch) {
    return (Stage){memory, t, pitch, pitch ? piece_bound(p, rows, false) : 0};
}

INLINE void read_pieces(const Pooling *p, Footprint rows, Stage stage) {
    if (stage.pitch)
        fill_stage(stage, piece_bound(p, rows, true) - stage.first);
}

INLINE void write_pieces(const Pooling *p, Footprint rows, Stage stage) {
    if (stage.pitch)
        flush_stage(stage, piece_bound(p, rows, true) - stage.first, LANES);
}

INLINE void barrier_if(bool staged) {
    if (staged)
        barrier(CLK_LOCAL_MEM_FENCE);
}

typedef struct {
    Stage image, pooled, workspace;
} Stages;
