/* MatMul's kernels: two matrices in memory, the epilogue, and the loop of the file that includes
 * this. */
#pragma once

#include "epilogue.h"
#include "factor.h"

#define SRC SPEC(23)
#define WEIGHTS SPEC(24)

typedef struct {
    Tiling tiling;
    FactorLayout src, weights;
    EpilogueLayout epilogue;
} Params;

typedef struct {
    const Params *p;
    const global uchar *src, *weights;
    Epilogue epilogue;
} Task;

INLINE Factor src_factor(const Task *task, idx batch) {
    const Epilogue *e = &task->epilogue;
    return factor(e->shape, &task->p->src, SRC, batch, task->src, e->options[SRC_SCALES],
                  e->options[SRC_ZERO_POINTS]);
}

INLINE Factor weights_factor(const Task *task, idx batch) {
    const Epilogue *e = &task->epilogue;
    return factor(e->shape, &task->p->weights, WEIGHTS, batch, task->weights,
                  e->options[WEIGHTS_SCALES], e->options[WEIGHTS_ZERO_POINTS]);
}

INLINE Spot spot_of(const Task *task, Tile tile, int row, int column) {
    return (Spot){tile.batch, tile.part, tile.row + row, tile.column + column};
}

INLINE void finish(const Task *task, Tile tile, int row, int column, int lanes, Numbers sums) {
    Spot at = spot_of(task, tile, row, column);
    at.lanes = lanes;
    complete(&task->epilogue, at, sums, 0);
}

#ifdef CPU_SCHEDULE
INLINE void finish_rows(const Task *task, Tile tile, int row, int rows, int column, int lanes,
                        const uint *sums, int pitch) {
    Spot at = spot_of(task, tile, row, column);
    at.lanes = lanes;
    complete_rows(&task->epilogue, at, rows, sums, pitch);
}

INLINE void expect_finish(const Task *task, Tile tile, int row, int rows, int column, int vectors) {
    expect_rows(&task->epilogue, spot_of(task, tile, row, column), rows, vectors);
}
#endif

/* The kernel `name`, to follow its attributes. */
#define MATMUL(name)                                                                               \
    name(Params p, SHARED_PARAMETER const global uchar *src, const global uchar *weights,          \
         EPILOGUE_PARAMETERS) {                                                                    \
        PostOps post_ops = POST_OPS;                                                               \
        Task task = {&p, src, weights, EPILOGUE(&p.tiling.shape, &p.epilogue, &post_ops)};         \
        multiply(&task, &p.tiling SHARED_ARGUMENT);                                                \
    }
