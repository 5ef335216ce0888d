/* A work-item gathers along the width and depth. Down its strip it reads each pooled row once, and
 * spreads it over the image rows of that window, which it holds in registers until they are
 * complete. Where those are too many it gathers along the height as well. */
#pragma once

#include "window_item.h"

/* The rows that a window and its stride span, or 0 if they are not held. */
#define HELD SPEC(9)
#define MAX_HELD 4
/* Set when a work-item takes both columns of a stride of 2, which share their windows. */
#define PAIRED SPEC(10)
#define COLUMNS (PAIRED ? 2 : 1)

typedef struct {
    vec at[MAX_HELD][2];
} Rows;

/* The n-th window that may cover the item's columns, as its column `k` sees it. In a pair the tap
 * is a constant. */
INLINE Cover column_cover(const Pooling *p, Item item, int k, int n) {
    if (!PAIRED)
        return find_cover(p, W, item.column, n);
    int later = (1 + PADDING_W) / 2 - (k + PADDING_W) / 2;
    Cover cover = find_cover(p, W, k, n - later);
    cover.window += item.column;
    cover.hits &= n >= later;
    return cover;
}

/* Adds to row n, for n below `count`, what pooled row `oh` owes its tap row `kh + n`. */
INLINE void spread(const Pooling *p, const Stages *stages, idx base, Item item, int oh, int kh,
                   int count, Rows *rows) {
    bool row_inside = inside(oh, p->axes[H].pooled);
    int windows = PAIRED ? ((KERNEL_W - 1) * DILATION_W + PADDING_W % 2) / 2 + 1 : reach_of(W);
    vec even[2] = {0};
    for (int nd = 0; nd < reach_of(D); nd++) {
        Cover d = find_cover(p, D, item.depth, nd);
        EACH_TAP(nw, 0, windows) {
            int ow = column_cover(p, item, COLUMNS - 1, nw).window;
            bool exists = row_inside && covers(p, D, d) && inside(ow, p->axes[W].pooled);
            idx offset = base + spatial_offset(&p->pooled, clamped(d.window, p->axes[D].pooled),
                                               clamped(oh, p->axes[H].pooled),
                                               clamped(ow, p->axes[W].pooled));
            vec g = take(stages->pooled, offset);
            uvec winner = HAS_WORKSPACE ? take_bits(stages->workspace, offset) : 0;
            vec share = window_share(p, d.window, oh, ow) * first_scale();
            UNROLLED(k, 2, COLUMNS) {
                Cover w = column_cover(p, item, k, nw);
                if (PAIRED && !w.hits)
                    continue;
                bool valid = exists && w.hits;
                if (!is_maximum())
                    even[k] = lanes_if(valid) ? fma(g, share, even[k]) : even[k];
                UNROLLED(n, MAX_HELD, is_maximum() ? count : 0) {
                    uvec tap = encode_integers(WORKSPACE_TYPE, tap_number(d.tap, kh + n, w.tap));
                    ivec wins = winner == (lanes_if(valid) ? tap : ~0u);
                    rows->at[n][k] = wins ? rows->at[n][k] + g : rows->at[n][k];
                }
            }
        }
    }
    UNROLLED(n, MAX_HELD, is_maximum() ? 0 : count) {
        UNROLLED(k, 2, COLUMNS)
            rows->at[n][k] += even[k];
    }
}

/* The most windows that cover row `n` of a step. */
INLINE int rows_over(int n) {
    return HELD ? (KERNEL_H - n + STRIDE_H - 1) / STRIDE_H : reach_of(H);
}

/* The same for an item's column `k`. */
INLINE int columns_over(int k) {
    return PAIRED ? ((KERNEL_W - 1) * DILATION_W + 2 - (k + PADDING_W) % 2) / 2 : reach_of(W);
}

/* Emits the first row, which is its step's row `step_row`, as image row `ih` if that is `wanted`,
 * and moves the others up. */
INLINE void retire(const Task *task, Stage image, Item item, int step_row, int ih, bool wanted,
                   Rows *rows) {
    const Pooling *p = task->p;
    UNROLLED(k, 2, COLUMNS) {
        int iw = item.column * COLUMNS + k;
        idx offset = offset_of(image.t, item.plane) + spatial_offset(&p->image, item.depth, ih, iw);
        if (wanted && (k == 0 || iw < p->axes[W].image))
            give(image, offset,
                 conclude(task, rows->at[0][k], rows_over(step_row), columns_over(k)));
        UNROLLED(n, MAX_HELD, MAX_HELD) {
            rows->at[n][k] = n + 1 < HELD ? rows->at[min(n + 1, MAX_HELD - 1)][k] : 0.0f;
        }
    }
}

/* A step of a strip completes STRIDE_H rows of the padded image. */
INLINE void slide(const Task *task, const Stages *stages, Item item, idx base) {
    const Pooling *p = task->p;
    int first = item.first_row + padding_of(p, H) / STRIDE_H;
    int last_needed = ((int)p->axes[H].image - 1 + padding_of(p, H)) / STRIDE_H;
    int end = min(first + (int)p->strip_rows, last_needed + 1);
    Rows rows = {0};
    for (int oh = first - (reach_of(H) - 1); oh < end; oh++) {
        spread(p, stages, base, item, oh, 0, KERNEL_H, &rows);
        UNROLLED(n, MAX_HELD, STRIDE_H) {
            int ih = tap_at(p, H, oh, 0) + n;
            retire(task, stages->image, item, n, ih, oh >= first && inside(ih, p->axes[H].image),
                   &rows);
        }
    }
}

INLINE void gather(const Task *task, const Stages *stages, Item item, idx base) {
    const Pooling *p = task->p;
    int end = min(item.first_row + (int)p->strip_rows, (int)p->axes[H].image);
    for (int ih = item.first_row; ih < end; ih++) {
        Rows rows = {0};
        for (int nh = 0; nh < reach_of(H); nh++) {
            Cover h = find_cover(p, H, ih, nh);
            if (h.hits)
                spread(p, stages, base, item, h.window, h.tap, 1, &rows);
        }
        retire(task, stages->image, item, 0, ih, true, &rows);
    }
}

INLINE void mend_strip(const Task *task, Stage image, Footprint rows, Item item) {
    const Pooling *p = task->p;
    int top = item.first_row * rows.per_step + rows.first, left = item.column * COLUMNS;
    int bottom = min(top + (int)p->strip_rows * rows.per_step, (int)rows.height);
    ONE_BY_ONE(ih, max(top, 0), bottom) {
        ONE_BY_ONE(iw, left, min(left + COLUMNS, (int)rows.width)) {
            idx offset =
                offset_of(image.t, item.plane) + spatial_offset(&p->image, item.depth, ih, iw);
            ONE_BY_ONE(lane, 0, LANES) {
                idx base = offset_of(task->pooled, item.plane) + lane * step_of(task->pooled);
                if (needs_mending(given(image, offset, lane)))
                    mend_lane(image, offset, lane, shrunk_gradient(task, base, item.depth, ih, iw));
            }
        }
    }
}

INLINE void unpool(const Task *task) {
    const Pooling *p = task->p;
    int per_step = HELD ? STRIDE_H : 1, skipped = padding_of(p, H) % per_step;
    int first_window = padding_of(p, H) / STRIDE_H;
    Footprint read = {p->axes[H].pooled, p->axes[W].pooled, 1, first_window + 1 - reach_of(H),
                      first_window};
    Footprint written = {p->axes[H].image, p->axes[W].image, per_step, -skipped, -skipped};
    Stages stages;
    stages.image = make_stage(p, written, task->stage, task->image, STAGE_PITCH);
    stages.pooled = make_stage(p, read, end_of(stages.image), task->pooled, SOURCE_PITCH);
    stages.workspace = stage_after(stages.pooled, task->workspace);

    read_pieces(p, read, stages.pooled);
    if (HAS_WORKSPACE)
        read_pieces(p, read, stages.workspace);
    barrier_if(SOURCE_PITCH);
    Item item = find_item(p, item_index());
    idx base = offset_of(task->pooled, item.plane);
    if (item.active && HELD)
        slide(task, &stages, item, base);
    else if (item.active)
        gather(task, &stages, item, base);
    if (is_watched() && has_tripped(*task->probe))
        mend_strip(task, stages.image, written, find_item(p, index_of(seat_anew())));
    barrier_if(STAGE_PITCH);
    write_pieces(p, written, stages.image);
}
