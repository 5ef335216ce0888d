/* The loop of the general kernels of pooling and resampling, which work out each vector of outputs
 * by itself. All non-spatial axes make one flat index of planes. */
#pragma once

#include "tensor.h"

#define CELL_SHAPE SPEC(14)

/* What a cell's lanes are. */
enum CellShape { ONE_OUTPUT, PLANES, COLUMNS };

/* A GPU's kernels have one lane, which keeps them small. */
#ifdef CPU_SCHEDULE
#define HAS_LANES true
#else
#define HAS_LANES false
#endif

INLINE int cell_shape(void) {
    return HAS_LANES ? CELL_SHAPE : ONE_OUTPUT;
}

/* Cells are ordered by major, depth, row, column and minor, with the last fastest. Major and minor
 * together pick a plane. */
typedef struct {
    Axis minor, columns, rows, depths;
    idx major_pitch, width;
    idx count, share; /* of all cells, and of a work-item's */
} Cells;

typedef struct {
    idx plane;
    int depth, height, column, lanes;
} Cell;

#define EACH_CELL(index, cells)                                                                    \
    for (idx index = item_index() * (cells)->share,                                                \
             index##_end = min(index + (cells)->share, (cells)->count);                            \
         index < index##_end; index++)

INLINE Cell find_cell(const Cells *cells, idx index) {
    idx minor = split_off(&index, cells->minor) * (cell_shape() == PLANES ? LANES : 1);
    int column = split_off(&index, cells->columns) * (cell_shape() == COLUMNS ? LANES : 1);
    int height = split_off(&index, cells->rows);
    int depth = split_off(&index, cells->depths);
    idx left = cell_shape() == COLUMNS ? cells->width - column : cells->major_pitch - minor;
    return (Cell){index * cells->major_pitch + minor, depth, height, column,
                  cell_shape() == ONE_OUTPUT ? 1 : min(left, (idx)LANES)};
}

/* The access in the traits describes the lanes, which need not follow the planes. */
INLINE idx locate_plane(int traits, const View *planes, idx plane) {
    return locate(terms_of(traits) << TERMS_SHIFT | STRIDED << ACCESS_SHIFT, planes, plane);
}

/* The first `lanes` lanes of a tensor of `span` elements. A CPU is quicker to read a whole run. */
INLINE uvec load_lanes(Tensor t, idx span, idx offset, int lanes) {
    if (!HAS_LANES)
        return read_element(size_of(type_of(t.traits)), address_of(t, offset));
    return load_bits(t, offset,
                     access_of(t.traits) == RUN && offset + LANES <= span ? LANES : lanes);
}

INLINE void store_cell(Tensor t, idx offset, Cell cell, uvec bits) {
    if (cell_shape() == ONE_OUTPUT)
        write_element(size_of(type_of(t.traits)), address_of(t, offset), bits.s0);
    else
        store_bits(t, offset, cell.lanes, bits);
}
