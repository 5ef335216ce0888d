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

INLINE void finish(const Task *task, Tile tile, int row, int column, int lanes, Numbers sums) {
    Spot at = {tile.batch, tile.part, tile.row + row, tile.column + column, lanes};
    complete(&task->epilogue, at, sums, 0);
}

#ifdef CPU_SCHEDULE
INLINE void expect_finish(const Task *task, Tile tile, int row, int column) {
    Spot at = {tile.batch, tile.part, tile.row + row, tile.column + column};
    prefetch_line(dst_address(&task->epilogue, at));
}

#define SHARED_PARAMETER
#define SHARED_ARGUMENT
#else
#define SHARED_PARAMETER local uint4 *shared,
#define SHARED_ARGUMENT , (local uchar *)shared
#endif

/* The kernel `name`, to follow its attributes. */
#define MATMUL(name)                                                                               \
    name(Params p, SHARED_PARAMETER const global uchar *src, const global uchar *weights,          \
         EPILOGUE_PARAMETERS) {                                                                    \
        PostOps post_ops = POST_OPS;                                                               \
        Task task = {&p, src, weights, EPILOGUE(&p.tiling.shape, &p.epilogue, &post_ops)};         \
        multiply(&task, &p.tiling SHARED_ARGUMENT);                                                \
    }
