/* Each vector of outputs reads all its taps; the ones that windows share come from the cache. */
#pragma once

#include "window_row.h"

/* Set when a pixel has the planes to find each tap once for so many vectors. */
#define MANY_PLANES SPEC(13)
#define VECTORS_AT_ONCE 4
#define EACH_AT_ONCE(n) UNROLLED(n, VECTORS_AT_ONCE, VECTORS_AT_ONCE)

/* The lanes whose tap `kw` lies inside the image. */
INLINE ivec columns_inside(const Pooling *p, Columns at, int kw) {
    if (!ALONG_WIDTH)
        return -1;
    return lanes_inside(at.lanes * STRIDE_W + tap_at(p, W, 0, kw), p->axes[W].image);
}

/* The taps of a vector of windows in the columns from `first_kw` on, up to `count` of them. With
 * `apart` each column has its own accumulator and is not yet masked. */
typedef struct {
    Reading how;
    bool interior, apart;
    Columns at;
    int lanes, first_kw, count;
} Taps;

/* Adds those of one row, whose first is at `start`. */
INLINE void pool_tap_row(const Task *task, Taps t, idx start, int kd, int kh, Pooled *accs) {
    const Pooling *p = task->p;
    idx column_step = DILATION_W * (ALONG_WIDTH ? t.how.step : p->image.strides[W]);
    start += spatial_offset(&p->image, kd * DILATION_D, kh * DILATION_H, 0);
    EACH_TAP(n, 0, t.count) {
        int kw = t.first_kw + n;
        if (!t.interior && !ALONG_WIDTH &&
            !inside(tap_at(p, W, t.at.distance, kw), p->axes[W].image))
            continue;
        ivec valid = columns_inside(p, t.at, kw);
        vec x =
            load_masked(task->image, t.how, start + kw * column_step, valid & (LANE_IDS < t.lanes));
        Pooled *acc = accs + (t.apart ? n_member : 0);
        *acc = add_tap(*acc, x, tap_number(kd, kh, kw), t.apart ? -1 : valid);
    }
}

INLINE void pool_taps(const Task *task, Taps t, idx origin, Row row, Pooled *accs) {
    const Pooling *p = task->p;
    for (int kd = 0; kd < KERNEL_D; kd++) {
        if (!t.interior && !inside(tap_at(p, D, row.depth, kd), p->axes[D].image))
            continue;
        /* The runtime would not unroll this loop. */
        if (t.interior && KERNEL_H <= 3) {
            pool_tap_row(task, t, origin, kd, 0, accs);
            if (KERNEL_H > 1)
                pool_tap_row(task, t, origin, kd, 1, accs);
            if (KERNEL_H > 2)
                pool_tap_row(task, t, origin, kd, 2, accs);
            continue;
        }
        for (int kh = 0; kh < KERNEL_H; kh++) {
            if (t.interior || inside(tap_at(p, H, row.height, kh), p->axes[H].image))
                pool_tap_row(task, t, origin, kd, kh, accs);
        }
    }
}

/* Unless the order of taps matters, each column of taps is combined first and masked once. That
 * also keeps the sums of a large window short. */
INLINE bool takes_columns_apart(void) {
    bool is_large = KERNEL_D * KERNEL_H * KERNEL_W > TAPS_UNROLLED * TAPS_UNROLLED;
    return ALONG_WIDTH ? !HAS_WORKSPACE : is_large && !is_maximum();
}

INLINE Pooled pool_window(const Task *task, Reading how, bool interior, idx origin, Row row,
                          Columns at, int lanes) {
    Pooled acc = nothing_pooled(first_window_tap(task->p, row.depth, row.height, at.lanes));
    bool apart = takes_columns_apart();
    for (int kw = 0; kw < KERNEL_W; kw += apart ? TAPS_UNROLLED : KERNEL_W) {
        int count = apart ? min(KERNEL_W - kw, TAPS_UNROLLED) : KERNEL_W;
        Pooled columns[TAPS_UNROLLED];
        UNROLLED(n, TAPS_UNROLLED, TAPS_UNROLLED)
            columns[n] = apart ? nothing_pooled(0) : acc;
        pool_taps(task, (Taps){how, interior, apart, at, lanes, kw, count}, origin, row, columns);
        if (!apart)
            return columns[0];
        UNROLLED(n, TAPS_UNROLLED, count) {
            acc = combine(acc, columns[n].value, 0, columns_inside(task->p, at, kw + n));
        }
    }
    return acc;
}

INLINE void pool_many_planes(const Task *task, idx origin, Row row, Columns at, Pooled *accs) {
    const Pooling *p = task->p;
    EACH_AT_ONCE(n)
    accs[n] = nothing_pooled(first_window_tap(p, row.depth, row.height, at.lanes));
    for (int kd = 0; kd < KERNEL_D; kd++) {
        for (int kh = 0; kh < KERNEL_H; kh++) {
            if (!inside(tap_at(p, D, row.depth, kd), p->axes[D].image) ||
                !inside(tap_at(p, H, row.height, kh), p->axes[H].image))
                continue;
            EACH_TAP(kw, 0, KERNEL_W) {
                if (!inside(tap_at(p, W, at.distance, kw), p->axes[W].image))
                    continue;
                idx offset = origin + spatial_offset(&p->image, kd * DILATION_D, kh * DILATION_H,
                                                     kw * DILATION_W);
                EACH_AT_ONCE(n) {
                    vec x = load(task->image, offset + n * WIDTH, WIDTH);
                    accs[n] = add_tap(accs[n], x, tap_number(kd, kh, kw), -1);
                }
            }
        }
    }
}

INLINE bool lies_inside(const Pooling *p, int axis, int o) {
    return (tap_at(p, axis, o, 0) >= 0) &&
           (tap_at(p, axis, o, kernel_of(axis) - 1) < p->axes[axis].image);
}

#define SPACING (ALONG_WIDTH ? STRIDE_W : 1)

/* From a window's first tap to its last. */
INLINE idx window_reach(const Pooling *p) {
    return spatial_offset(&p->image, (KERNEL_D - 1) * DILATION_D, (KERNEL_H - 1) * DILATION_H,
                          (KERNEL_W - 1) * DILATION_W);
}

/* The rows that a row of windows is the first to read are prefetched in the order of memory. The
 * windows have got so many elements `along` theirs. */
INLINE void prefetch_rows(const Task *task, idx start, idx along) {
    const Pooling *p = task->p;
    int rows = min(STRIDE_H, KERNEL_H);
    for (int kd = 0; kd < KERNEL_D; kd++) {
        idx offset = start + spatial_offset(&p->image, kd * DILATION_D, KERNEL_H - rows, 0);
        UNROLLED(n, 4, rows * STRIDE_W)
            look_straight_ahead(task->image, offset + along * rows * STRIDE_W + n * WIDTH);
    }
}

INLINE void write_pooled(const Task *task, Writer *pooled, Writer *workspace, Row row, Columns at,
                         idx c, idx offset, idx step, int lanes, Pooled acc) {
    vec y = conclude(task, acc.value, row.plane + c, row.depth, row.height, at.lanes, lanes);
    write_values(pooled, offset, step, lanes, y);
    if (HAS_WORKSPACE)
        write_bits(workspace, offset, step, lanes, encode_integers(WORKSPACE_TYPE, acc.tap));
}

/* A row of `length` windows, whose first tap is at `start`. All but the rows at a tensor's ends are
 * `whole`. Most vectors are also interior, so that only single lanes can miss the image. */
INLINE void pool_row(const Task *task, Writer *pooled, Writer *workspace, Row row, int length,
                     idx start, bool whole) {
    const Pooling *p = task->p;
    idx target = plane_offset(task->pooled, row.plane) +
                 spatial_offset(&p->pooled, row.depth, row.height, 0);
    idx step = whole ? 1 : lane_step(&p->image);
    idx pooled_step = access_of(POOLED) <= STREAMED ? 1 : lane_step(&p->pooled);
    idx pitch = ALONG_WIDTH ? step : p->image.strides[W];
    idx pooled_pitch = ALONG_WIDTH ? pooled_step : p->pooled.strides[W];
    bool is_inside = whole && lies_inside(p, D, row.depth) && lies_inside(p, H, row.height);
    int width = p->axes[W].pooled;
    for (Columns at = first_columns(width); at.distance < length; at = next_columns(at, width)) {
        bool interior = is_inside && (ALONG_WIDTH || lies_inside(p, W, at.distance));
        idx c = 0, pixel = target + at.distance * pooled_pitch;
        bool has_many = MANY_PLANES && whole && !takes_columns_apart();
        for (; has_many && c + VECTORS_AT_ONCE * WIDTH <= p->minor.extent;
             c += VECTORS_AT_ONCE * WIDTH) {
            Pooled accs[VECTORS_AT_ONCE];
            pool_many_planes(task, start + at.distance * pitch * STRIDE_W + c, row, at, accs);
            EACH_AT_ONCE(n) {
                idx plane = c + n * WIDTH;
                prefetch_rows(task, start, at.distance * pitch + plane);
                write_pooled(task, pooled, workspace, row, at, plane, pixel + plane * pooled_step,
                             pooled_step, WIDTH, accs[n]);
            }
        }
        if (has_many && c == p->minor.extent)
            continue;
        do {
            int lanes = min(ALONG_WIDTH ? length - at.distance : p->minor.extent - c, (idx)WIDTH);
            idx origin = start + at.distance * pitch * STRIDE_W + c * step;
            prefetch_rows(task, start, at.distance * pitch + c * step);
            Reading how = {whole || reads_whole(task->image, p->image.span, origin,
                                                origin + window_reach(p), SPACING),
                           step, SPACING};
            Pooled acc;
            if (whole && hangs_over(p->image.span, origin + window_reach(p), lanes))
                acc = pool_window(task, (Reading){false, 1, 1}, false, origin, row, at, lanes);
            else if (__builtin_expect(interior, true))
                acc = pool_window(task, how, true, origin, row, at, lanes);
            else
                acc = pool_window(task, how, false, origin, row, at, lanes);
            write_pooled(task, pooled, workspace, row, at, c,
                         target + at.distance * pooled_pitch + c * pooled_step, pooled_step, lanes,
                         acc);
        } while (!ALONG_WIDTH && (c += WIDTH) < p->minor.extent);
    }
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
    EACH_ROW(row, p) {
        idx start = plane_offset(task->image, row.plane) +
                    spatial_offset(&p->image, tap_at(p, D, row.depth, 0),
                                   tap_at(p, H, row.height, 0), tap_at(p, W, 0, 0));
        int length = p->axes[W].pooled * joined(p, row, slice);
        idx last = start + (idx)(length - 1) * STRIDE_W * p->image.strides[W] + p->minor.extent - 1;
        if (row_reads_whole(task->image, p->image.span, start, last + window_reach(p), SPACING))
            pool_row(task, &pooled, &workspace, row, length, start, true);
        else
            pool_row(task, &pooled, &workspace, row, length, start, false);
    }
    flush(&pooled);
    if (HAS_WORKSPACE)
        flush(&workspace);
    if (is_watched() && has_tripped(*task->probe))
        mend_rows(*p, item_index(), task->pooled.data, task->image.data);
}
