/* A reorder between layouts whose innermost axes differ, in tiles, so that both sides move long
 * runs. `along` is src's innermost axis and `across` is dst's; all others make up the batch. */
#include "common/tensor.h"

/* Each tensor's traits on the axis that its lanes follow, and the terms of its other two views. */
#define SRC SPEC(16)
#define DST SPEC(17)
#define SRC_OTHER SPEC(18)
#define DST_OTHER SPEC(19)
#define SRC_BATCH SPEC(20)
#define DST_BATCH SPEC(21)
#define TILE_ALONG SPEC(22)
#define TILE_ACROSS SPEC(23)
/* The lanes that each tensor moves at once. */
#define SRC_LANES SPEC(24)
#define DST_LANES SPEC(25)

typedef struct {
    View own, other, batch;
} Side;

typedef struct {
    Side src, dst;
    idx along, across, batches;
    Axis tiles_along, tiles_across;
} Params;

typedef struct {
    const Params *p;
    Tensor src, dst;
    idx src_base, dst_base;
    idx along, across; /* the tile's corner */
} Task;

INLINE idx src_offset(const Task *task, idx along, idx across) {
    return task->src_base + offset_of(task->src, along) +
           locate(SRC_OTHER, &task->p->src.other, across);
}

INLINE idx dst_offset(const Task *task, idx along, idx across) {
    return task->dst_base + offset_of(task->dst, across) +
           locate(DST_OTHER, &task->p->dst.other, along);
}

#include <transpose_loop.h>

KERNEL transpose(Params p, global void *dst, const global void *restrict src) {
    idx batch = group_index();
    idx across = split_off(&batch, p.tiles_across) * TILE_ACROSS;
    idx along = split_off(&batch, p.tiles_along) * TILE_ALONG;
    if (batch >= p.batches)
        return;
    Task task = {
        &p,
        tensor(src, SRC, &p.src.own),
        tensor(dst, DST, &p.dst.own),
        locate(SRC_BATCH, &p.src.batch, batch),
        locate(DST_BATCH, &p.dst.batch, batch),
        along,
        across,
    };
    TRANSPOSE(&task);
}
