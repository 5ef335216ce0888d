/* Each vector of the image gathers from all its windows. Along the width its lanes are a stride
 * apart, so that they meet neighbouring windows with the same tap. */
#pragma once

#include "pooling_scatter.h"

/* `latest` is the offset of the last window that can reach the vector. The lanes are `phase`
 * columns past `cells`, which count strides. */
INLINE vec gather_windows(const Task *task, Reading how, bool interior, idx latest, Row row,
                          Columns cells, int phase, int lanes) {
    const Pooling *p = task->p;
    vec total = 0.0f;
    EACH_TAP(nw, 0, reach_of(W)) {
        Cover w = find_cover(p, W, phase, nw);
        ivec windows = w.window + cells.lanes;
        w.window += cells.distance;
        if (!(ALONG_WIDTH || interior ? w.hits : covers(p, W, w)))
            continue;
        ivec valid = ALONG_WIDTH ? lanes_inside(windows, p->axes[W].pooled) : -1;
        ivec wanted = valid & (LANE_IDS < lanes);
        vec column = 0.0f;
        for (int nd = 0; nd < reach_of(D); nd++) {
            Cover d = find_cover(p, D, row.depth, nd);
            EACH_TAP(nh, 0, reach_of(H)) {
                Cover h = find_cover(p, H, row.height, nh);
                if (!(interior ? d.hits && h.hits : covers(p, D, d) && covers(p, H, h)))
                    continue;
                idx offset = latest - spatial_offset(&p->pooled, nd, nh, 0) -
                             nw * (ALONG_WIDTH ? how.step : p->pooled.strides[W]);
                if (nh == 0 && nw == 0) {
                    look_straight_ahead(task->pooled, offset);
                    if (HAS_WORKSPACE)
                        look_straight_ahead(task->workspace, offset);
                }
                vec g = load_masked(task->pooled, how, offset, wanted);
                if (is_maximum()) {
                    uvec bits = load_masked_bits(task->workspace, how, offset, wanted);
                    int tap = tap_number(d.tap, h.tap, w.tap);
                    g = decode_integers(WORKSPACE_TYPE, bits) == tap ? g : 0.0f;
                } else if (ALGORITHM == CLIPPED_AVERAGE) {
                    g *= share_of(counted_taps(p, D, d.window) * counted_taps(p, H, h.window)) *
                         first_scale();
                }
                column += g;
            }
        }
        if (ALGORITHM == CLIPPED_AVERAGE)
            column *= share_of(counted_taps(p, W, windows));
        total += valid ? column : 0.0f;
    }
    return ALGORITHM == AVERAGE ? total * (window_share(p, 0, 0, 0) * first_scale()) : total;
}

/* Whether all windows exist that can reach an element, of which `latest` is the last. */
INLINE bool all_exist(const Pooling *p, int axis, int latest) {
    return (latest >= reach_of(axis) - 1) && (latest < p->axes[axis].pooled);
}

/* A row of the image. All but those at a tensor's ends read their windows `whole`. */
typedef struct {
    Row row;
    idx base; /* of the last row of windows that can reach it */
    idx target;
    bool whole, has_all;
} Line;

/* From the first window that can reach an element to the last. */
INLINE idx cover_reach(const Pooling *p) {
    return spatial_offset(&p->pooled, reach_of(D) - 1, reach_of(H) - 1, reach_of(W) - 1);
}

/* Most vectors are interior, so that only single lanes can lack a window. */
INLINE vec gather(const Task *task, Line line, idx c, Columns cells, int phase, int lanes) {
    const Pooling *p = task->p;
    idx step = line.whole ? 1 : lane_step(&p->pooled);
    int ow = find_cover(p, W, phase, 0).window + cells.distance;
    idx latest = line.base + ow * (ALONG_WIDTH ? step : p->pooled.strides[W]) + c * step;
    Reading how = {
        line.whole || reads_whole(task->pooled, p->pooled.span, latest - cover_reach(p), latest, 1),
        step, 1};
    bool interior = line.whole && line.has_all && (ALONG_WIDTH || all_exist(p, W, ow));
    vec sum;
    if (line.whole && hangs_over(p->pooled.span, latest, lanes))
        sum = gather_windows(task, (Reading){false, 1, 1}, false, latest, line.row, cells, phase,
                             lanes);
    else if (__builtin_expect(interior, true))
        sum = gather_windows(task, how, true, latest, line.row, cells, phase, lanes);
    else
        sum = gather_windows(task, how, false, latest, line.row, cells, phase, lanes);
    int columns = DILATION_W > 1 ? reach_of(W)
                                 : (KERNEL_W - 1 - (phase + PADDING_W) % STRIDE_W) / STRIDE_W + 1;
    return conclude(task, sum, reach_of(H), columns);
}

INLINE idx image_step(const Pooling *p) {
    return access_of(IMAGE) <= STREAMED ? 1 : lane_step(&p->image);
}

INLINE void unpool_along_width(const Task *task, Writer *image, Line line, int rows) {
    const Pooling *p = task->p;
    idx step = image_step(p);
    int width = p->axes[W].image;
    for (Columns cells = first_columns(width); (idx)cells.distance * STRIDE_W < width * rows;
         cells = next_columns(cells, width)) {
        int first = cells.distance * STRIDE_W, left = width * rows - first;
        idx offset = line.target + first * step;
        if (STRIDE_W == 1) {
            /* Lanes past joined rows would pass for those of a further one. */
            int lanes = min(left, WIDTH);
            write_values(image, offset, step, lanes, gather(task, line, 0, cells, 0, lanes));
        } else if (STRIDE_W == 2) {
            vec even = gather(task, line, 0, cells, 0, WIDTH);
            vec odd = gather(task, line, 0, cells, 1, WIDTH);
            vec low, high;
            low.even = even.lo, low.odd = odd.lo, high.even = even.hi, high.odd = odd.hi;
            write_values(image, offset, step, min(left, WIDTH), low);
            if (left > WIDTH)
                write_values(image, offset + WIDTH * step, step, min(left - WIDTH, WIDTH), high);
        } else {
            for (int phase = 0; phase < min(left, STRIDE_W); phase++) {
                int lanes = min((left - phase - 1) / STRIDE_W + 1, WIDTH);
                uvec bits = encode(type_of(IMAGE), gather(task, line, 0, cells, phase, lanes));
                write_strided(size_of(type_of(IMAGE)),
                              address_of(task->image, offset + phase * step), STRIDE_W * step,
                              lanes, bits);
            }
        }
    }
}

INLINE void unpool_pixel(const Task *task, Writer *image, Line line, Columns cells, int phase) {
    const Pooling *p = task->p;
    int column = cells.distance * STRIDE_W + phase;
    idx step = image_step(p), target = line.target + column * p->image.strides[W];
    for (idx c = 0; c < p->minor.extent && column < p->axes[W].image; c += WIDTH) {
        int lanes = min(p->minor.extent - c, (idx)WIDTH);
        write_values(image, target + c * step, step, lanes,
                     gather(task, line, c, cells, phase, lanes));
    }
}

INLINE void unpool_along_planes(const Task *task, Writer *image, Line line) {
    int width = task->p->axes[W].image;
    for (Columns cells = first_columns(width); cells.distance * STRIDE_W < width;
         cells = next_columns(cells, width)) {
        /* Each of two phases gets code of its own, which knows its taps. */
        if (line.whole && STRIDE_W == 2) {
            unpool_pixel(task, image, line, cells, 0);
            unpool_pixel(task, image, line, cells, 1);
            continue;
        }
        for (int phase = 0; phase < STRIDE_W; phase++)
            unpool_pixel(task, image, line, cells, phase);
    }
}

INLINE void unpool_line(const Task *task, Writer *image, Line line, int rows) {
    if (ALONG_WIDTH)
        unpool_along_width(task, image, line, rows);
    else
        unpool_along_planes(task, image, line);
}

RARELY_CALLED void mend_rows(Pooling p, idx item, global void *diff_src,
                             const global void *workspace, const global void *diff_dst) {
    Tensor image = tensor(diff_src, IMAGE, &p.image.planes),
           pooled = tensor(diff_dst, POOLED, &p.pooled.planes);
    Task task = {&p, image, pooled, alike(pooled, workspace, WORKSPACE_TYPE)};
    EACH_ELEMENT(at, iw, &p, item, p.axes[W].image) {
        idx offset =
            plane_offset(image, at.plane) + spatial_offset(&p.image, at.depth, at.height, iw);
        idx base = plane_offset(pooled, at.plane);
        if (needs_mending(element_at(image, offset)))
            mend_element(image, offset, shrunk_gradient(&task, base, at.depth, at.height, iw));
    }
}

INLINE void gather_rows(const Task *task, Writer *image) {
    const Pooling *p = task->p;
    EACH_ROW(row, p) {
        int od = find_cover(p, D, row.depth, 0).window, oh = find_cover(p, H, row.height, 0).window;
        idx base = plane_offset(task->pooled, row.plane) + spatial_offset(&p->pooled, od, oh, 0);
        idx target = plane_offset(task->image, row.plane) +
                     spatial_offset(&p->image, row.depth, row.height, 0);
        int rows = joined(p, row, slice);
        /* A bound on the last window that a vector starts with, in any phase. */
        idx windows = ((idx)rows * p->axes[W].image + PADDING_W) / STRIDE_W + 1;
        idx last = base + windows * p->pooled.strides[W] + p->minor.extent - 1;
        bool has_all = all_exist(p, D, od) && all_exist(p, H, oh);
        if (row_reads_whole(task->pooled, p->pooled.span, base - cover_reach(p), last, 1))
            unpool_line(task, image, (Line){row, base, target, true, has_all}, rows);
        else
            unpool_line(task, image, (Line){row, base, target, false, has_all}, rows);
    }
}

INLINE void unpool(const Task *task) {
    const Pooling *p = task->p;
    WRITER(image, task->image);
    if (SCATTERS)
        scatter(task, &image);
    else
        gather_rows(task, &image);
    flush(&image);
    if (is_watched() && has_tripped(*task->probe))
        mend_rows(*p, item_index(), task->image.data, task->workspace.data, task->pooled.data);
}
