/* Each vector of outputs reads all its taps; the ones that windows share come from the cache. */
#pragma once

#include "window_row.h"

INLINE Pooled pool_vector(const Task *task, idx base, Row row, int ow, int lanes) {
    const Pooling *p = task->p;
    ivec columns = ALONG_WIDTH ? ow + LANE_IDS : ow;
    Pooled acc = nothing_pooled(first_window_tap(p, row.depth, row.height, columns));
    for (int kd = 0; kd < KERNEL_D; kd++) {
        int id = tap_at(p, D, row.depth, kd);
        for (int kh = 0; kh < KERNEL_H; kh++) {
            int ih = tap_at(p, H, row.height, kh);
            if (!inside(id, p->axes[D].image) || !inside(ih, p->axes[H].image))
                continue;
            for (int kw = 0; kw < KERNEL_W; kw++) {
                int iw = tap_at(p, W, ow, kw);
                if (!ALONG_WIDTH && !inside(iw, p->axes[W].image))
                    continue;
                idx offset = base + spatial_offset(&p->image, id, ih, iw);
                if (kw < STRIDE_W && kh >= KERNEL_H - STRIDE_H)
                    look_ahead(task->image, offset + (ALONG_WIDTH ? kw * WIDTH : 0));
                ivec valid =
                    ALONG_WIDTH ? as_uvec(iw + LANE_IDS * STRIDE_W) < (uint)p->axes[W].image : -1;
                vec x = load_masked(task->image, p->image.span, offset, lane_step(&p->image),
                                    ALONG_WIDTH ? STRIDE_W : 1, valid & (LANE_IDS < lanes));
                acc = combine(acc, x, tap_number(kd, kh, kw), valid);
            }
        }
    }
    return acc;
}

INLINE void pool(const Task *task) {
    const Pooling *p = task->p;
    WRITER(pooled, task->pooled);
    WRITER(workspace, task->workspace);
    idx step = lane_step(&p->pooled);
    int width = p->axes[W].pooled;
    EACH_ROW(index, p) {
        Row row = find_row(p, index);
        idx base = plane_offset(task->image, row.plane);
        idx target = plane_offset(task->pooled, row.plane) +
                     spatial_offset(&p->pooled, row.depth, row.height, 0);
        for (int ow = 0; ow < width; ow += ALONG_WIDTH ? WIDTH : 1) {
            for (idx c = 0; c < (ALONG_WIDTH ? 1 : p->minor.extent); c += WIDTH) {
                int lanes = min(ALONG_WIDTH ? width - ow : p->minor.extent - c, (idx)WIDTH);
                Pooled acc = pool_vector(task, base + c * p->image.planes.step, row, ow, lanes);
                ivec columns = ALONG_WIDTH ? ow + LANE_IDS : ow;
                vec y =
                    conclude(task, acc.value, row.plane + c, row.depth, row.height, columns, lanes);
                idx offset = target + ow * p->pooled.strides[W] + c * step;
                write_values(&pooled, offset, step, lanes, y);
                if (HAS_WORKSPACE)
                    write_bits(&workspace, offset, step, lanes,
                               encode_integers(WORKSPACE_TYPE, acc.tap));
            }
        }
    }
    flush(&pooled);
    if (HAS_WORKSPACE)
        flush(&workspace);
}
