/* The loop of the general kernels of pooling and resampling, which work out each vector of outputs
 * by itself. All non-spatial axes make one flat index of planes. dnnl_lz/_planning/cells.py builds
 * the structs. */
#pragma once

#include "tensor.h"

/* Set when a cell's lanes are neighbouring columns, and not planes. */
#define CELLS_ALONG_WIDTH SPEC(14)
/* Set when a cell is one output. */
#define SINGLE_CELLS SPEC(13)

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
    idx minor = split_off(&index, cells->minor) * (SINGLE_CELLS || CELLS_ALONG_WIDTH ? 1 : LANES);
    int column = split_off(&index, cells->columns) * (CELLS_ALONG_WIDTH ? LANES : 1);
    int height = split_off(&index, cells->rows);
    int depth = split_off(&index, cells->depths);
    idx left = CELLS_ALONG_WIDTH ? cells->width - column : cells->major_pitch - minor;
    return (Cell){index * cells->major_pitch + minor, depth, height, column,
                  SINGLE_CELLS ? 1 : min(left, (idx)LANES)};
}

/* The form's access describes the lanes, which need not follow the planes. */
INLINE idx locate_plane(int form, const View *planes, idx plane) {
    return locate(terms_of(form) << 8 | STRIDED << 4, planes, plane);
}

/* The first `lanes` lanes of a tensor of `span` elements. A CPU is quicker to read a whole run. */
INLINE uvec load_lanes(Tensor t, idx span, idx offset, int lanes) {
    return load_bits(t, offset, access_of(t.form) == RUN && offset + LANES <= span ? LANES : lanes);
}
