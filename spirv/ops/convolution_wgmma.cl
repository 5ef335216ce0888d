/* A convolution's implicit product on Hopper's tensor cores. Bulk copies gather the windows. */
// build: sm_90a -fjump-tables
// build: sm_90a.wide -fjump-tables
#define LOADED_OPERANDS
#include "common/implicit.h"

#include <hopper_tile.h>

/* The number of spatial axes, and these. Windows that lie across make a gradient of the weights:
 * their pixels are the depth. Otherwise their terms are. */
#define FORM SPEC(31)
enum Form { SPATIAL_AXES = 3, WINDOWS_FIRST = 4, JOINS_GROUPS = 8 };

/* A pixel is an image and a window on each axis, and a term a tap on each and a channel. */
typedef struct {
    Axis windows, taps;
    int origin, stride;      /* of the windows' corners */
    int first_tap, tap_step; /* from a corner */
    int matrix_step;         /* from tap to tap of the weights */
} Sweep;

/* The other factor has a matrix for each tap, on the third axis of its map. The Strides lead to a
 * group's first channel, and to its first matrix. */
typedef struct {
    Sweep sweeps[SPATIAL_RANK];
    Axis channels;
    Strides image, other, dst;
} Maps;

INLINE Box windows_box(const Task *task, const Maps *maps, Tile tile, idx pixel, idx term) {
    Box box = tiled_box(TENSOR_MAP(1), 0, 0, 0);
    box.spatial = FORM & SPATIAL_AXES;
    box.at[0] = split_off(&term, maps->channels) +
                batch_offset(&task->p->tiling.shape, &maps->image, tile.batch);
    UNROLLED(n, SPATIAL_RANK, SPATIAL_RANK) {
        const Sweep *sweep = &maps->sweeps[n];
        if (n < box.spatial) {
            box.at[n + 1] = sweep->origin + split_off(&pixel, sweep->windows) * sweep->stride;
            box.taps[n] = sweep->first_tap + split_off(&term, sweep->taps) * sweep->tap_step;
        } else {
            box.at[n + 1] = pixel;
        }
    }
    box.at[MAX_MAP_RANK - 1] = pixel;
    return box;
}

INLINE Box other_box(const Task *task, const Maps *maps, Tile tile, idx line, idx k,
                     bool is_across) {
    int matrix = batch_offset(&task->p->tiling.shape, &maps->other, tile.batch);
    if (!(FORM & WINDOWS_FIRST ? SRC_ACROSS : WEIGHTS_ACROSS)) {
        idx tap = k;
        k = split_off(&tap, maps->channels);
        UNROLLED(n, SPATIAL_RANK, FORM & SPATIAL_AXES)
            matrix += split_off(&tap, maps->sweeps[n].taps) * maps->sweeps[n].matrix_step;
    }
    return tiled_box(TENSOR_MAP(2), is_across ? line : k, is_across ? k : line, matrix);
}

INLINE Box box_of(const Task *task, const Maps *maps, Tile tile, idx line, idx k, bool has_windows,
                  bool is_across) {
    if (!has_windows)
        return other_box(task, maps, tile, line, k, is_across);
    return windows_box(task, maps, tile, is_across ? k : line, is_across ? line : k);
}

INLINE Box src_box(const Task *task, const Maps *maps, Tile tile, int line, idx k) {
    return box_of(task, maps, tile, tile.row + line, k, FORM & WINDOWS_FIRST, SRC_ACROSS);
}

INLINE Box weights_box(const Task *task, const Maps *maps, Tile tile, int line, idx k) {
    return box_of(task, maps, tile, tile.column + line, k, !(FORM & WINDOWS_FIRST), WEIGHTS_ACROSS);
}

#define DST_MAP TENSOR_MAP(3)
#define DIAGONAL (FORM & JOINS_GROUPS)

#include <hopper_loop.h>

KERNEL convolution_wgmma(Params p, TensorMap windows_map, TensorMap other_map, TensorMap dst_map,
                         Maps maps, local uint4 *shared, const global uchar *src,
                         const global uchar *weights, EPILOGUE_PARAMETERS) {
    PostOps post_ops = POST_OPS;
    Task task = {&p, .epilogue = EPILOGUE(&p.result, &p.epilogue, &post_ops)};
    multiply(&task, &maps, &p.tiling, (local uchar *)shared);
}
