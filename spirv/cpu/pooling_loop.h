/* Each vector of outputs reads all its taps; the ones that windows share come from the cache. */
#pragma once

#include "window_row.h"

/* The lanes whose tap `kw` lies inside the image. */
INLINE ivec columns_inside(const Pooling *p, Columns at, int kw) {
    if (!ALONG_WIDTH)
        return -1;
    return lanes_inside(at.lanes * STRIDE_W + tap_at(p, W, 0, kw), p->axes[W].image);
}

/* Adds the taps of the columns from `first_kw` on, up to `count` of them, of the windows whose
 * first tap is at `origin`. With `apart` each column has its own accumulator and is not yet masked.
 */
INLINE void pool_taps(const Task *task, Reading how, idx origin, Row row, Columns at, int lanes,
                      int first_kw, int count, bool apart, Pooled *accs) {
    const Pooling *p = task->p;
    idx column_step = DILATION_W * (ALONG_WIDTH ? how.step : p->image.strides[W]);
    for (int kd = 0; kd < KERNEL_D; kd++) {
        if (!inside(tap_at(p, D, row.depth, kd), p->axes[D].image))
            continue;
        EACH_TAP(kh, 0, KERNEL_H) {
            if (!__builtin_expect(inside(tap_at(p, H, row.height, kh), p->axes[H].image), true))
                continue;
            idx start = origin + spatial_offset(&p->image, kd * DILATION_D, kh * DILATION_H, 0);
            EACH_TAP(n, 0, count) {
                int kw = first_kw + n;
                if (!ALONG_WIDTH &&
                    !__builtin_expect(inside(tap_at(p, W, at.distance, kw), p->axes[W].image),
                                      true))
                    continue;
                idx offset = start + kw * column_step;
                if (kw < STRIDE_W && kh >= KERNEL_H - STRIDE_H)
                    look_ahead(task->image, offset + (ALONG_WIDTH ? kw * WIDTH : 0));
                ivec valid = columns_inside(p, at, kw);
                vec x = load_masked(task->image, how, offset, valid & (LANE_IDS < lanes));
                Pooled *acc = accs + (apart ? n_member : 0);
                *acc = add_tap(task, *acc, x, tap_number(kd, kh, kw), apart ? -1 : valid);
            }
        }
    }
}

/* Unless the order of taps matters, each column of taps is combined first and masked once. That
 * also keeps the sums of a large window short. */
INLINE Pooled pool_window(const Task *task, Reading how, idx origin, Row row, Columns at,
                          int lanes) {
    Pooled acc = nothing_pooled(first_window_tap(task->p, row.depth, row.height, at.lanes));
    bool is_large = KERNEL_D * KERNEL_H * KERNEL_W > TAPS_UNROLLED * TAPS_UNROLLED;
    bool apart = ALONG_WIDTH ? !HAS_WORKSPACE : is_large && !is_maximum();
    for (int kw = 0; kw < KERNEL_W; kw += apart ? TAPS_UNROLLED : KERNEL_W) {
        int count = apart ? min(KERNEL_W - kw, TAPS_UNROLLED) : KERNEL_W;
        Pooled columns[TAPS_UNROLLED];
        UNROLLED(n, TAPS_UNROLLED, TAPS_UNROLLED)
            columns[n] = apart ? nothing_pooled(0) : acc;
        pool_taps(task, how, origin, row, at, lanes, kw, count, apart, columns);
        if (!apart)
            return columns[0];
        UNROLLED(n, TAPS_UNROLLED, count) {
            acc = combine(acc, columns[n].value, 0, columns_inside(task->p, at, kw + n));
        }
    }
    return acc;
}

INLINE Pooled pool_vector(const Task *task, idx base, Row row, Columns at, int lanes) {
    const Pooling *p = task->p;
    idx origin = base + spatial_offset(&p->image, tap_at(p, D, row.depth, 0),
                                       tap_at(p, H, row.height, 0), tap_at(p, W, at.distance, 0));
    idx reach = spatial_offset(&p->image, (KERNEL_D - 1) * DILATION_D, (KERNEL_H - 1) * DILATION_H,
                               (KERNEL_W - 1) * DILATION_W);
    int spacing = ALONG_WIDTH ? STRIDE_W : 1;
    if (reads_whole(task->image, p->image.span, origin, origin + reach, spacing))
        return pool_window(task, (Reading){true, 1, spacing}, origin, row, at, lanes);
    return pool_window(task, (Reading){false, lane_step(&p->image), spacing}, origin, row, at,
                       lanes);
}

INLINE void pool_rows(const Task *task) {
    const Pooling *p = task->p;
    WRITER(pooled, task->pooled);
    WRITER(workspace, task->workspace);
    idx step = lane_step(&p->pooled);
    int width = p->axes[W].pooled;
    EACH_ROW(row, p) {
        idx base = plane_offset(task->image, row.plane);
        idx target = plane_offset(task->pooled, row.plane) +
                     spatial_offset(&p->pooled, row.depth, row.height, 0);
        int length = width * joined(p, row, slice);
        for (Columns at = first_columns(width); at.distance < length;
             at = next_columns(at, width)) {
            for (idx c = 0; c < (ALONG_WIDTH ? 1 : p->minor.extent); c += WIDTH) {
                int lanes =
                    min(ALONG_WIDTH ? length - at.distance : p->minor.extent - c, (idx)WIDTH);
                Pooled acc = pool_vector(task, base + c * p->image.planes.step, row, at, lanes);
                vec y = conclude(task, acc.value, row.plane + c, row.depth, row.height, at.lanes,
                                 lanes);
                idx offset = target + at.distance * p->pooled.strides[W] + c * step;
                if (mends(task))
                    y = mended_at(task->pooled, offset, step, lanes, y);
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

INLINE void pool(Task *task) {
    EACH_ATTEMPT(task, is_watched())
        pool_rows(task);
}
