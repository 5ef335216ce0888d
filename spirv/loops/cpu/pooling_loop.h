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
INLINE void pool_taps(const Task *task, Reading how, bool interior, idx origin, Row row, Columns at,
                      int lanes, int first_kw, int count, bool apart, Pooled *accs) {
    const Pooling *p = task->p;
    idx column_step = DILATION_W * (ALONG_WIDTH ? how.step : p->image.strides[W]);
    for (int kd = 0; kd < KERNEL_D; kd++) {
        if (!interior && !inside(tap_at(p, D, row.depth, kd), p->axes[D].image))
            continue;
        EACH_TAP(kh, 0, KERNEL_H) {
            if (!interior && !inside(tap_at(p, H, row.height, kh), p->axes[H].image))
                continue;
            idx start = origin + spatial_offset(&p->image, kd * DILATION_D, kh * DILATION_H, 0);
            EACH_TAP(n, 0, count) {
                int kw = first_kw + n;
                if (!interior && !ALONG_WIDTH &&
                    !inside(tap_at(p, W, at.distance, kw), p->axes[W].image))
                    continue;
                idx offset = start + kw * column_step;
                if (kw < STRIDE_W && kh >= KERNEL_H - STRIDE_H)
                    look_straight_ahead(task->image, offset + (ALONG_WIDTH ? kw * WIDTH : 0));
                ivec valid = columns_inside(p, at, kw);
                vec x = load_masked(task->image, how, offset, valid & (LANE_IDS < lanes));
                Pooled *acc = accs + (apart ? n_member : 0);
                *acc = add_tap(*acc, x, tap_number(kd, kh, kw), apart ? -1 : valid);
            }
        }
    }
}

/* Unless the order of taps matters, each column of taps is combined first and masked once. That
 * also keeps the sums of a large window short. */
INLINE Pooled pool_window(const Task *task, Reading how, bool interior, idx origin, Row row,
                          Columns at, int lanes) {
    Pooled acc = nothing_pooled(first_window_tap(task->p, row.depth, row.height, at.lanes));
    bool is_large = KERNEL_D * KERNEL_H * KERNEL_W > TAPS_UNROLLED * TAPS_UNROLLED;
    bool apart = ALONG_WIDTH ? !HAS_WORKSPACE : is_large && !is_maximum();
    for (int kw = 0; kw < KERNEL_W; kw += apart ? TAPS_UNROLLED : KERNEL_W) {
        int count = apart ? min(KERNEL_W - kw, TAPS_UNROLLED) : KERNEL_W;
        Pooled columns[TAPS_UNROLLED];
        UNROLLED(n, TAPS_UNROLLED, TAPS_UNROLLED)
            columns[n] = apart ? nothing_pooled(0) : acc;
        pool_taps(task, how, interior, origin, row, at, lanes, kw, count, apart, columns);
        if (!apart)
            return columns[0];
        UNROLLED(n, TAPS_UNROLLED, count) {
            acc = combine(acc, columns[n].value, 0, columns_inside(task->p, at, kw + n));
        }
    }
    return acc;
}

INLINE bool lies_inside(const Pooling *p, int axis, int o) {
    return (tap_at(p, axis, o, 0) >= 0) &&
           (tap_at(p, axis, o, kernel_of(axis) - 1) < p->axes[axis].image);
}

/* Most vectors are interior: they can be read whole, and only single lanes can miss the image. */
INLINE Pooled pool_vector(const Task *task, idx base, Row row, Columns at, int lanes) {
    const Pooling *p = task->p;
    idx origin = base + spatial_offset(&p->image, tap_at(p, D, row.depth, 0),
                                       tap_at(p, H, row.height, 0), tap_at(p, W, at.distance, 0));
    idx reach = spatial_offset(&p->image, (KERNEL_D - 1) * DILATION_D, (KERNEL_H - 1) * DILATION_H,
                               (KERNEL_W - 1) * DILATION_W);
    int spacing = ALONG_WIDTH ? STRIDE_W : 1;
    bool whole = reads_whole(task->image, p->image.span, origin, origin + reach, spacing);
    bool is_inside = lies_inside(p, D, row.depth) && lies_inside(p, H, row.height) &&
                     (ALONG_WIDTH || lies_inside(p, W, at.distance));
    if (__builtin_expect(is_inside, true) && whole)
        return pool_window(task, (Reading){true, 1, spacing}, true, origin, row, at, lanes);
    return pool_window(task, (Reading){whole, lane_step(&p->image), spacing}, false, origin, row,
                       at, lanes);
}

RARELY_CALLED void mend_rows(Pooling p, idx item, global void *dst, const global void *src) {
    Tensor image = tensor(src, IMAGE, &p.image.planes),
           pooled = tensor(dst, POOLED, &p.pooled.planes);
    EACH_ELEMENT(at, ow, &p, item, p.axes[W].pooled) {
        idx offset =
            plane_offset(pooled, at.plane) + spatial_offset(&p.pooled, at.depth, at.height, ow);
        idx base = plane_offset(image, at.plane);
        if (needs_mending(element_at(pooled, offset)))
            mend_element(pooled, offset, shrunk_average(&p, image, base, at.depth, at.height, ow));
    }
}

INLINE void pool(const Task *task) {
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
    if (is_watched() && has_tripped(*task->probe))
        mend_rows(*p, item_index(), task->pooled.data, task->image.data);
}
