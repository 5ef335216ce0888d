/* Each vector of the image gathers from all its windows. Along the width its lanes are a stride
 * apart, so that they meet neighbouring windows with the same tap. */
#pragma once

#include "window_row.h"

/* The first lane is at column `first + phase`, where `first` is a multiple of STRIDE_W. */
INLINE vec gather(const Task *task, idx base, Row row, int first, int phase, int lanes) {
    const Pooling *p = task->p;
    idx step = lane_step(&p->pooled);
    vec total = 0.0f;
    for (int nd = 0; nd < reach_of(D); nd++) {
        Cover d = find_cover(p, D, row.depth, nd);
        for (int nh = 0; nh < reach_of(H); nh++) {
            Cover h = find_cover(p, H, row.height, nh);
            if (!covers(p, D, d) || !covers(p, H, h))
                continue;
            for (int nw = 0; nw < reach_of(W); nw++) {
                Cover w = find_cover(p, W, phase, nw);
                w.window += (uint)first / STRIDE_W;
                if (!(ALONG_WIDTH ? w.hits : covers(p, W, w)))
                    continue;
                ivec windows = ALONG_WIDTH ? w.window + LANE_IDS : w.window;
                ivec valid = ALONG_WIDTH ? as_uvec(windows) < (uint)p->axes[W].pooled : -1;
                ivec wanted = valid & (LANE_IDS < lanes);
                idx offset = base + spatial_offset(&p->pooled, d.window, h.window, w.window);
                if (nh == 0 && nw == 0) {
                    look_ahead(task->pooled, offset);
                    if (HAS_WORKSPACE)
                        look_ahead(task->workspace, offset);
                }
                vec g = load_masked(task->pooled, p->pooled.span, offset, step, 1, wanted);
                if (is_maximum()) {
                    uvec bits =
                        load_masked_bits(task->workspace, p->pooled.span, offset, step, 1, wanted);
                    valid &=
                        decode_integers(WORKSPACE_TYPE, bits) == tap_number(d.tap, h.tap, w.tap);
                } else {
                    g *= window_share(p, d.window, h.window, windows);
                }
                total += valid ? g : 0.0f;
            }
        }
    }
    return total;
}

INLINE void unpool_along_width(const Task *task, Writer *image, Row row, idx base, idx target) {
    const Pooling *p = task->p;
    idx step = p->image.strides[W];
    for (idx first = 0; first < p->axes[W].image; first += (idx)WIDTH * STRIDE_W) {
        int left = p->axes[W].image - first;
        idx offset = target + first * step;
        if (STRIDE_W == 1) {
            write_values(image, offset, step, min(left, WIDTH),
                         gather(task, base, row, first, 0, WIDTH));
        } else if (STRIDE_W == 2) {
            vec even = gather(task, base, row, first, 0, WIDTH);
            vec odd = gather(task, base, row, first, 1, WIDTH);
            vec low, high;
            low.even = even.lo, low.odd = odd.lo, high.even = even.hi, high.odd = odd.hi;
            write_values(image, offset, step, min(left, WIDTH), low);
            if (left > WIDTH)
                write_values(image, offset + WIDTH * step, step, min(left - WIDTH, WIDTH), high);
        } else {
            for (int phase = 0; phase < min(left, STRIDE_W); phase++) {
                int lanes = min((left - phase - 1) / STRIDE_W + 1, WIDTH);
                uvec bits = encode(type_of(IMAGE), gather(task, base, row, first, phase, lanes));
                write_strided(size_of(type_of(IMAGE)),
                              address_of(task->image, offset + phase * step), STRIDE_W * step,
                              lanes, bits);
            }
        }
    }
}

INLINE void unpool_along_planes(const Task *task, Writer *image, Row row, idx base, idx target) {
    const Pooling *p = task->p;
    idx step = p->image.planes.step;
    for (int first = 0; first < p->axes[W].image; first += STRIDE_W) {
        for (int phase = 0; phase < STRIDE_W; phase++) {
            for (idx c = 0; c < p->minor.extent && first + phase < p->axes[W].image; c += WIDTH) {
                int lanes = min(p->minor.extent - c, (idx)WIDTH);
                vec g = gather(task, base + c * p->pooled.planes.step, row, first, phase, lanes);
                write_values(image, target + (first + phase) * p->image.strides[W] + c * step, step,
                             lanes, g);
            }
        }
    }
}

INLINE void unpool(const Task *task) {
    const Pooling *p = task->p;
    WRITER(image, task->image);
    EACH_ROW(index, p) {
        Row row = find_row(p, index);
        idx base = plane_offset(task->pooled, row.plane);
        idx target = plane_offset(task->image, row.plane) +
                     spatial_offset(&p->image, row.depth, row.height, 0);
        if (ALONG_WIDTH)
            unpool_along_width(task, &image, row, base, target);
        else
            unpool_along_planes(task, &image, row, base, target);
    }
    flush(&image);
}
