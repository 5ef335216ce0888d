/* A work-item marches along a segment of a line for a range of pixels. Where pixels lie side by
 * side instead of channels, the lanes are pixels and it sweeps one channel after another. */
#pragma once

#include "masked_load.h"
#include "writer.h"

#define ALONG_PIXELS SPEC(15)

/* The most pixels of a sweep, and the channels whose terms the backward pass keeps. */
#define SWEEP_PIXELS 1024
#define KEPT_CHANNELS (2 * MAX_REACH + 1)

INLINE void emit(const Task *task, idx offset, idx c, int lanes, vec values) {
    store(task->dst, offset, lanes, values);
}

/* The pixels of a sweep in channel `c`. It is `interior` if all channels that it needs exist. */
typedef struct {
    idx offset, c;
    int count;
    bool whole, interior;
} Pixels;

typedef Terms Kept[KEPT_CHANNELS][SWEEP_PIXELS / WIDTH + 1];

INLINE bool has_channel(const Params *p, Pixels at, idx c) {
    return at.interior || (uidx)c < (uidx)p->line_length;
}

/* The vector `n` pixels on, `distance` channels away. */
INLINE vec load_pixels(const Params *p, Tensor t, Pixels at, int n, int distance) {
    idx offset = at.offset + n + distance * p->channels.step;
    return load_masked(t, (Reading){at.whole, 1, 1}, offset, LANE_IDS < at.count - n);
}

#define EACH_DISTANCE(distance, before, after)                                                     \
    _Pragma("unroll") for (int distance = -MAX_REACH; distance <= MAX_REACH;                       \
                           distance++) if (distance >= -(before) && distance <= (after))

INLINE vec squares_around(const Task *task, Pixels at, int n) {
    look_straight_ahead(task->src, at.offset + n + AFTER * task->p->channels.step);
    vec squares = 0.0f;
    EACH_DISTANCE(distance, BEFORE, AFTER) {
        if (has_channel(task->p, at, at.c + distance)) {
            vec x = load_pixels(task->p, task->src, at, n, distance);
            squares = fma(x, x, squares);
        }
    }
    return squares;
}

INLINE void sweep_forward(const Task *task, Writer *dst, Pixels at) {
    const Params *p = task->p;
    for (int n = 0; n < at.count; n += WIDTH) {
        vec squares = squares_around(task, at, n);
        watch_squares(task->peaks, squares, 0, WIDTH);
        vec y = load_pixels(p, task->src, at, n, 0) * damping(&p->response, squares).factor;
        write_values(dst, at.offset + n, 1, min(at.count - n, WIDTH), y);
    }
}

/* Keeps the terms of channel `at.c`, and stores the channel BEFORE back, which they complete. */
INLINE void sweep_backward(const Task *task, Writer *dst, Pixels at, Kept kept) {
    const Params *p = task->p;
    uint ring = BEFORE + AFTER + 1;
    idx c = at.c - BEFORE;
    for (int n = 0; n < at.count; n += WIDTH) {
        if (has_channel(p, at, at.c)) {
            look_straight_ahead(task->diff_dst, at.offset + n);
            vec squares = squares_around(task, at, n);
            Terms terms = backward_terms(&p->response, squares, load_pixels(p, task->src, at, n, 0),
                                         load_pixels(p, task->diff_dst, at, n, 0));
            watch_terms(task->peaks, squares, terms.g, 0, WIDTH);
            kept[at.c % ring][n / WIDTH] = terms;
        }
        if (!has_channel(p, at, c))
            continue;
        vec t_sum = 0.0f;
        EACH_DISTANCE(distance, AFTER, BEFORE) {
            if (has_channel(p, at, c + distance))
                t_sum += kept[(c + distance) % ring][n / WIDTH].t;
        }
        vec x = load_pixels(p, task->src, at, n, -BEFORE);
        write_values(dst, at.offset + n - BEFORE * p->channels.step, 1, min(at.count - n, WIDTH),
                     gradient(&p->response, x, kept[c % ring][n / WIDTH].g, t_sum));
    }
}

INLINE void sweep_channel(const Task *task, Writer *dst, Pixels at, Kept kept) {
    if (BACKWARD)
        sweep_backward(task, dst, at, kept);
    else
        sweep_forward(task, dst, at);
}

INLINE void sweep(const Task *task, idx base, int count) {
    const Params *p = task->p;
    WRITER(dst, task->dst);
    Kept kept;
    for (idx c = 0; c < p->line_length + (BACKWARD ? BEFORE : 0); c++) {
        idx offset = base + c * p->channels.step;
        idx last = base + min(c + AFTER, p->line_length - 1) * p->channels.step + count - 1;
        idx next = offset + p->channels.step;
        prefetch_ends(task->dst, next, next + count - 1);
        bool whole = reads_whole(task->src, p->span, base, last, 1);
        if (whole && c >= BEFORE + (BACKWARD ? AFTER : 0) && c + AFTER < p->line_length)
            sweep_channel(task, &dst, (Pixels){offset, c, count, true, true}, kept);
        else
            sweep_channel(task, &dst, (Pixels){offset, c, count, whole, false}, kept);
    }
    flush(&dst);
}

INLINE void normalize_across(const Task *task) {
    const Params *p = task->p;
    idx outer = item_index();
    idx first = split_off(&outer, p->segments) * p->segment_length;
    idx stretch = p->pixel_items.extent;
    idx first_pixel = outer * stretch, end_pixel = min(first_pixel + stretch, p->pixel_count);
    idx end = first + p->segment_length;
    if (ALONG_PIXELS) {
        end_pixel = first_pixel + min(end, stretch);
        first_pixel += first;
        first = 0, end = p->line_length;
        sweep(task, locate(PIXELS, &p->pixels, first_pixel), end_pixel - first_pixel);
    } else {
        int vectors = vectors_from(p, first);
        for (idx pixel = first_pixel; pixel < end_pixel; pixel++)
            march(task, pixel, first, vectors);
    }
    if (RARELY(is_out_of_range(&p->response, *task->peaks))) {
        for (idx pixel = first_pixel; pixel < end_pixel; pixel++)
            mend(task, pixel, first, end);
    }
}
