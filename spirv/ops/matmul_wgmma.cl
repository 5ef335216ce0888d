/* A product on Hopper's tensor cores, fed by bulk copies. */
// build: sm_90a -fjump-tables
// build: sm_90a.wide -fjump-tables
#define LOADED_OPERANDS
#include "common/matmul.h"

#include <hopper_tile.h>

/* Each map's third axis stands for all batch axes, and these step along it. */
typedef struct {
    Strides src, weights, dst;
} Maps;

INLINE Box box_at(const Task *task, ulong map, const Strides *batches, Tile tile, idx line, idx k,
                  bool is_across) {
    int matrix = batch_offset(&task->p->tiling.shape, batches, tile.batch);
    return tiled_box(map, is_across ? line : k, is_across ? k : line, matrix);
}

INLINE Box src_box(const Task *task, const Maps *maps, Tile tile, int line, idx k) {
    return box_at(task, TENSOR_MAP(1), &maps->src, tile, tile.row + line, k, SRC_ACROSS);
}

INLINE Box weights_box(const Task *task, const Maps *maps, Tile tile, int line, idx k) {
    return box_at(task, TENSOR_MAP(2), &maps->weights, tile, tile.column + line, k, WEIGHTS_ACROSS);
}

#define DST_MAP TENSOR_MAP(3)
#define DIAGONAL false

#include <hopper_loop.h>

KERNEL matmul_wgmma(Params p, TensorMap src_map, TensorMap weights_map, TensorMap dst_map,
                    Maps maps, local uint4 *shared, const global uchar *src,
                    const global uchar *weights, EPILOGUE_PARAMETERS) {
    PostOps post_ops = POST_OPS;
    Task task = {&p, src, weights, EPILOGUE(&p.tiling.shape, &p.epilogue, &post_ops)};
    multiply(&task, &maps, &p.tiling, (local uchar *)shared);
}
