/* A pooling work-item takes consecutive rows. Its lanes are neighbouring planes where those lie
 * side by side, and neighbouring columns otherwise. */
#pragma once

#include "arch/x86/avx2.h"
#include "common/window.h"
#include "masked_load.h"
#include "writer.h"

/* Set when both tensors have dense rows of one width and the strides are 1. Vectors may then run
 * on from one row into the next. */
#define JOINS_ROWS SPEC(11)

typedef struct {
    idx plane;
    int depth, height;
} Row;

/* The rows of a work-item that lie in one slice of a plane: from `first` up to height `end`. */
typedef struct {
    Row first;
    int end;
    idx next; /* the number of the row after them */
} Slice;

INLINE idx end_of_rows(const Pooling *p, idx item) {
    return min((item + 1) * p->strip_rows, p->majors * p->depths.extent * p->strips.extent);
}

INLINE Row find_row(const Pooling *p, idx index) {
    int height = split_off(&index, p->strips);
    int depth = split_off(&index, p->depths);
    return (Row){index * p->major_pitch, depth, height};
}

INLINE Slice find_slice(const Pooling *p, idx index) {
    Row first = find_row(p, index);
    int count = min(end_of_rows(p, item_index()) - index, p->strips.extent - first.height);
    return (Slice){first, first.height + count, index + count};
}

/* How many rows from `row` on are taken as one. */
INLINE int joined(const Pooling *p, Row row, Slice slice) {
    bool joins = JOINS_ROWS && row.height >= p->joined_first && row.height < p->joined_end;
    return joins ? min((int)p->joined_end, slice.end) - row.height : 1;
}

/* The columns of a vector's lanes, and its distance from the row's start. They differ only once a
 * vector has run into a joined row. */
typedef struct {
    ivec lanes;
    int distance;
} Columns;

INLINE Columns first_columns(int width) {
    return (Columns){!ALONG_WIDTH                  ? 0
                     : JOINS_ROWS && width < WIDTH ? LANE_IDS % width
                                                   : LANE_IDS,
                     0};
}

INLINE Columns next_columns(Columns at, int width) {
    int step = ALONG_WIDTH ? WIDTH : 1;
    ivec lanes = at.lanes + (JOINS_ROWS && width < WIDTH ? WIDTH % width : step);
    return (Columns){JOINS_ROWS ? (lanes < width ? lanes : lanes - width) : lanes,
                     at.distance + step};
}

#define EACH_SLICE(slice, p)                                                                       \
    for (Slice slice = find_slice(p, item_index() * (p)->strip_rows);                              \
         slice.first.height < slice.end; slice = find_slice(p, slice.next))

#define EACH_ROW(row, p)                                                                           \
    EACH_SLICE(slice, p)                                                                           \
    for (Row row = slice.first; row.height < slice.end; row.height += joined(p, row, slice))

/* The access in the traits describes the lanes, which here need not follow the planes. */
INLINE idx plane_offset(Tensor t, idx plane) {
    return locate(terms_of(t.traits) << TERMS_SHIFT | STRIDED << ACCESS_SHIFT, t.view, plane);
}

INLINE idx lane_step(const Planes *planes) {
    return ALONG_WIDTH ? planes->strides[W] : planes->planes.step;
}

/* Whether a row can read whole vectors at the offsets from `first` to `last`. Lanes that are planes
 * skip what lies outside the image, so only a vector that `hangs_over` needs care. */
INLINE bool row_reads_whole(Tensor t, idx span, idx first, idx last, int spacing) {
    return ALONG_WIDTH ? reads_whole(t, span, first, last, spacing)
                       : access_of(t.traits) <= STREAMED;
}

/* Whether a pixel's last planes, read as a whole vector at `last`, would pass the tensor's end. */
INLINE bool hangs_over(idx span, idx last, int lanes) {
    return !ALONG_WIDTH && RARELY(lanes < WIDTH && last + WIDTH > span);
}

/* Each element that work-item `item` writes in rows of `width`, as a Row and a column. */
#define EACH_ELEMENT(at, column, p, item, width)                                                   \
    for (idx at##_row = (item) * (p)->strip_rows; at##_row < end_of_rows(p, item); at##_row++)     \
        ONE_BY_ONE(column, 0, width)                                                               \
    for (Row at = find_row(p, at##_row), at##_first = at;                                          \
         at.plane < at##_first.plane + (p)->minor.extent; at.plane++)
