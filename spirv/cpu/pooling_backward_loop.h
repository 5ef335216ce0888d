/* Each vector of the image gathers from all its windows. Along the width its lanes are a stride
 * apart, so that they meet neighbouring windows with the same tap. */
#pragma once

#include "window_row.h"

/* `latest` is the offset of the last window that can reach the vector. The lanes are `phase`
 * columns past `cells`, which count strides. */
INLINE vec gather_windows(const Task *task, Reading how, idx latest, Row row, Columns cells,
                          int phase, int lanes) {
    const Pooling *p = task->p;
    vec total = 0.0f;
    EACH_TAP(nw, 0, reach_of(W)) {
        Cover w = find_cover(p, W, phase, nw);
        ivec windows = w.window + cells.lanes;
        w.window += cells.distance;
        if (!(ALONG_WIDTH ? w.hits : covers(p, W, w)))
            continue;
        ivec valid = ALONG_WIDTH ? lanes_inside(windows, p->axes[W].pooled) : -1;
        ivec wanted = valid & (LANE_IDS < lanes);
        vec column = 0.0f;
        for (int nd = 0; nd < reach_of(D); nd++) {
            Cover d = find_cover(p, D, row.depth, nd);
            EACH_TAP(nh, 0, reach_of(H)) {
                Cover h = find_cover(p, H, row.height, nh);
                if (!covers(p, D, d) || !covers(p, H, h))
                    continue;
                idx offset = latest - spatial_offset(&p->pooled, nd, nh, 0) -
                             nw * (ALONG_WIDTH ? how.step : p->pooled.strides[W]);
                if (nh == 0 && nw == 0) {
                    look_ahead(task->pooled, offset);
                    if (HAS_WORKSPACE)
                        look_ahead(task->workspace, offset);
                }
                vec g = load_masked(task->pooled, how, offset, wanted);
                if (is_maximum()) {
                    uvec bits = load_masked_bits(task->workspace, how, offset, wanted);
                    int tap = tap_number(d.tap, h.tap, w.tap);
                    g = decode_integers(WORKSPACE_TYPE, bits) == tap ? g : 0.0f;
                }
                vec weight = term_scale(task);
                if (ALGORITHM == CLIPPED_AVERAGE)
                    weight *= share_of(counted_taps(p, D, d.window) * counted_taps(p, H, h.window));
                column = fma(g, weight, column);
            }
        }
        if (ALGORITHM == CLIPPED_AVERAGE)
            column *= share_of(counted_taps(p, W, windows));
        total += valid ? column : 0.0f;
    }
    return ALGORITHM == AVERAGE ? total * window_share(p, 0, 0, 0) : total;
}

INLINE vec gather(const Task *task, idx base, Row row, Columns cells, int phase, int lanes) {
    const Pooling *p = task->p;
    idx latest = base + spatial_offset(&p->pooled, find_cover(p, D, row.depth, 0).window,
                                       find_cover(p, H, row.height, 0).window,
                                       find_cover(p, W, phase, 0).window + cells.distance);
    idx reach = spatial_offset(&p->pooled, reach_of(D) - 1, reach_of(H) - 1, reach_of(W) - 1);
    if (reads_whole(task->pooled, p->pooled.span, latest - reach, latest, 1))
        return gather_windows(task, (Reading){true, 1, 1}, latest, row, cells, phase, lanes);
    return gather_windows(task, (Reading){false, lane_step(&p->pooled), 1}, latest, row, cells,
                          phase, lanes);
}

/* The gradient to store at `offset`, from the sum of its terms. */
INLINE vec finished(const Task *task, idx offset, idx step, int lanes, vec sum) {
    return mends(task) ? mended_at(task->image, offset, step, lanes, sum)
                       : conclude(task, sum, true);
}

INLINE void write_gradient(const Task *task, Writer *image, idx offset, idx step, int lanes,
                           vec sum) {
    write_values(image, offset, step, lanes, finished(task, offset, step, lanes, sum));
}

INLINE void unpool_along_width(const Task *task, Writer *image, Row row, int rows, idx base,
                               idx target) {
    const Pooling *p = task->p;
    idx step = p->image.strides[W];
    int width = p->axes[W].image;
    for (Columns cells = first_columns(width); (idx)cells.distance * STRIDE_W < width * rows;
         cells = next_columns(cells, width)) {
        int first = cells.distance * STRIDE_W, left = width * rows - first;
        idx offset = target + first * step;
        if (STRIDE_W == 1) {
            write_gradient(task, image, offset, step, min(left, WIDTH),
                         gather(task, base, row, cells, 0, WIDTH));
        } else if (STRIDE_W == 2) {
            vec even = gather(task, base, row, cells, 0, WIDTH);
            vec odd = gather(task, base, row, cells, 1, WIDTH);
            vec low, high;
            low.even = even.lo, low.odd = odd.lo, high.even = even.hi, high.odd = odd.hi;
            write_gradient(task, image, offset, step, min(left, WIDTH), low);
            if (left > WIDTH)
                write_gradient(task, image, offset + WIDTH * step, step, min(left - WIDTH, WIDTH), high);
        } else {
            for (int phase = 0; phase < min(left, STRIDE_W); phase++) {
                int lanes = min((left - phase - 1) / STRIDE_W + 1, WIDTH);
                idx at = offset + phase * step;
                vec sum = gather(task, base, row, cells, phase, lanes);
                uvec bits = encode(type_of(IMAGE), finished(task, at, STRIDE_W * step, lanes, sum));
                write_strided(size_of(type_of(IMAGE)), address_of(task->image, at), STRIDE_W * step,
                              lanes, bits);
            }
        }
    }
}

INLINE void unpool_along_planes(const Task *task, Writer *image, Row row, idx base, idx target) {
    const Pooling *p = task->p;
    idx step = p->image.planes.step;
    int width = p->axes[W].image;
    for (Columns cells = first_columns(width); cells.distance * STRIDE_W < width;
         cells = next_columns(cells, width)) {
        int first = cells.distance * STRIDE_W;
        EACH_TAP(phase, 0, STRIDE_W) {
            for (idx c = 0; c < p->minor.extent && first + phase < width; c += WIDTH) {
                int lanes = min(p->minor.extent - c, (idx)WIDTH);
                vec g = gather(task, base + c * p->pooled.planes.step, row, cells, phase, lanes);
                write_gradient(task, image, target + (first + phase) * p->image.strides[W] + c * step, step,
                             lanes, g);
            }
        }
    }
}

INLINE void unpool_rows(const Task *task) {
    const Pooling *p = task->p;
    WRITER(image, task->image);
    EACH_ROW(row, p) {
        idx base = plane_offset(task->pooled, row.plane);
        idx target = plane_offset(task->image, row.plane) +
                     spatial_offset(&p->image, row.depth, row.height, 0);
        if (ALONG_WIDTH)
            unpool_along_width(task, &image, row, joined(p, row, slice), base, target);
        else
            unpool_along_planes(task, &image, row, base, target);
    }
    flush(&image);
}

INLINE void unpool(Task *task) {
    EACH_ATTEMPT(task, is_watched())
        unpool_rows(task);
}
