/* A work-item gathers along the width and depth. Down its strip it reads each pooled row once, and
 * spreads it over the image rows of that window, which it holds in registers until they are
 * complete. Where those are too many it gathers along the height as well. */
#pragma once

#include "window_item.h"

/* The rows that a window and its stride span, or 0 if they are not held. */
#define HELD SPEC(9)
#define MAX_HELD 4

/* Adds to rows[n], for n below `count`, what pooled row `oh` owes its tap row `kh + n`. */
INLINE void spread(const Task *task, idx base, Item item, int oh, int kh, int count, vec *rows) {
    const Pooling *p = task->p;
    bool row_inside = inside(oh, p->axes[H].pooled);
    vec even = 0.0f;
    for (int nd = 0; nd < reach_of(D); nd++) {
        Cover d = find_cover(p, D, item.depth, nd);
        EACH_TAP(nw, 0, reach_of(W)) {
            Cover w = find_cover(p, W, item.column, nw);
            bool valid = row_inside && covers(p, D, d) && covers(p, W, w);
            idx offset = base + spatial_offset(&p->pooled, clamped(d.window, p->axes[D].pooled),
                                               clamped(oh, p->axes[H].pooled),
                                               clamped(w.window, p->axes[W].pooled));
            vec g = load(task->pooled, offset, LANES);
            if (is_maximum()) {
                ivec winner =
                    decode_integers(WORKSPACE_TYPE, load_bits(task->workspace, offset, LANES));
                UNROLLED(n, MAX_HELD, count) {
                    int tap = valid ? tap_number(d.tap, kh + n, w.tap) : -1;
                    rows[n] = winner == tap ? rows[n] + g : rows[n];
                }
            } else {
                vec share = window_share(p, d.window, oh, w.window);
                even = lanes_if(valid) ? fma(g, share, even) : even;
            }
        }
    }
    if (!is_maximum()) {
        UNROLLED(n, MAX_HELD, count)
            rows[n] += even;
    }
}

/* A step of a strip completes STRIDE_H rows of the padded image. */
INLINE void slide(const Task *task, Item item, idx base, idx target) {
    const Pooling *p = task->p;
    int first = item.first_row + padding_of(p, H) / STRIDE_H;
    int last_needed = ((int)p->axes[H].image - 1 + padding_of(p, H)) / STRIDE_H;
    int end = min(first + (int)p->strip_rows, last_needed + 1);
    int start = first - (reach_of(H) - 1);
    if (PREFETCHES) {
        int od = clamped(find_cover(p, D, item.depth, 0).window, p->axes[D].pooled);
        int ow = clamped(find_cover(p, W, item.column, 0).window, p->axes[W].pooled);
        idx offset = base + spatial_offset(&p->pooled, od, 0, ow);
        int stop = min(end, (int)p->axes[H].pooled);
        prefetch_rows(task->pooled, &p->pooled, offset, max(start, 0), stop);
        if (HAS_WORKSPACE)
            prefetch_rows(task->workspace, &p->pooled, offset, max(start, 0), stop);
    }
    vec rows[MAX_HELD] = {0};
    for (int oh = start; oh < end; oh++) {
        spread(task, base, item, oh, 0, KERNEL_H, rows);
        UNROLLED(n, MAX_HELD, STRIDE_H) {
            int ih = tap_at(p, H, oh, 0) + n;
            if (oh >= first && inside(ih, p->axes[H].image))
                store(task->image, target + ih * p->image.strides[H], LANES, rows[0]);
            UNROLLED(m, MAX_HELD, HELD)
                rows[m] = m + 1 < MAX_HELD ? rows[(m + 1) % MAX_HELD] : 0.0f;
        }
    }
}

INLINE void gather(const Task *task, Item item, idx base, idx target) {
    const Pooling *p = task->p;
    int end = min(item.first_row + (int)p->strip_rows, (int)p->axes[H].image);
    for (int ih = item.first_row; ih < end; ih++) {
        vec rows[MAX_HELD] = {0};
        for (int nh = 0; nh < reach_of(H); nh++) {
            Cover h = find_cover(p, H, ih, nh);
            if (h.hits)
                spread(task, base, item, h.window, h.tap, 1, rows);
        }
        store(task->image, target + ih * p->image.strides[H], LANES, rows[0]);
    }
}

INLINE void unpool(const Task *task) {
    const Pooling *p = task->p;
    Item item = find_item(p);
    if (!item.active)
        return;
    idx base = offset_of(task->pooled, item.plane);
    idx target =
        offset_of(task->image, item.plane) + spatial_offset(&p->image, item.depth, 0, item.column);
    if (HELD)
        slide(task, item, base, target);
    else
        gather(task, item, base, target);
}
