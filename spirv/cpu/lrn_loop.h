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

/* One vector of pixels in channel `c`. */
typedef struct {
    idx offset, c;
    int lanes;
} Pixels;

INLINE bool has_channel(const Params *p, idx c) {
    return (uidx)c < (uidx)p->line_length;
}

INLINE vec load_pixels(const Params *p, Tensor t, Pixels at, int distance) {
    return load_masked(t, p->span, at.offset + distance * p->channels.step, 1, 1,
                       LANE_IDS < at.lanes);
}

INLINE vec squares_around(const Task *task, Pixels at) {
    look_ahead(task->src, at.offset + AFTER * task->p->channels.step);
    vec squares = 0.0f;
    for (int distance = -BEFORE; distance <= AFTER; distance++) {
        if (has_channel(task->p, at.c + distance)) {
            vec x = load_pixels(task->p, task->src, at, distance);
            squares = fma(x, x, squares);
        }
    }
    return squares;
}

#define EACH_VECTOR(at, channel, n)                                                                \
    for (int n = 0; n * WIDTH < count; n++)                                                        \
        for (Pixels at = {base + (channel) * p->channels.step + n * WIDTH, channel,                \
                          min(count - n * WIDTH, WIDTH)};                                          \
             at.lanes; at.lanes = 0)

INLINE void sweep_forward(const Task *task, Writer *dst, idx base, int count) {
    const Params *p = task->p;
    for (idx c = 0; c < p->line_length; c++) {
        EACH_VECTOR(at, c, n) {
            vec factor = damping(&p->response, squares_around(task, at)).factor;
            write_values(dst, at.offset, 1, at.lanes, load_pixels(p, task->src, at, 0) * factor);
        }
    }
}

/* The terms run BEFORE channels ahead of the stores. */
INLINE void sweep_backward(const Task *task, Writer *dst, idx base, int count) {
    const Params *p = task->p;
    Terms kept[KEPT_CHANNELS][SWEEP_PIXELS / WIDTH + 1];
    int ring = BEFORE + AFTER + 1;
    for (idx lead = 0; lead < p->line_length + BEFORE; lead++) {
        idx c = lead - BEFORE;
        EACH_VECTOR(at, lead, n) {
            if (has_channel(p, lead)) {
                look_ahead(task->diff_dst, at.offset);
                kept[lead % ring][n] = backward_terms(&p->response, squares_around(task, at),
                                                      load_pixels(p, task->src, at, 0),
                                                      load_pixels(p, task->diff_dst, at, 0));
            }
            if (c < 0)
                continue;
            vec t_sum = 0.0f;
            for (int distance = -AFTER; distance <= BEFORE; distance++) {
                if (has_channel(p, c + distance))
                    t_sum += kept[(c + distance) % ring][n].t;
            }
            vec x = load_pixels(p, task->src, at, -BEFORE);
            write_values(dst, at.offset - BEFORE * p->channels.step, 1, at.lanes,
                         gradient(&p->response, x, kept[c % ring][n].g, t_sum));
        }
    }
}

INLINE void normalize_across(const Task *task) {
    const Params *p = task->p;
    idx outer = item_index();
    idx first = split_off(&outer, p->segments) * p->segment_length;
    idx stretch = p->pixel_items.extent;
    if (ALONG_PIXELS) {
        WRITER(dst, task->dst);
        idx base = locate(PIXELS, &p->pixels, outer * stretch + first);
        int count = min(p->segment_length, stretch - first);
        if (BACKWARD)
            sweep_backward(task, &dst, base, count);
        else
            sweep_forward(task, &dst, base, count);
        flush(&dst);
        return;
    }
    int vectors = vectors_from(p, first);
    for (idx pixel = outer * stretch; pixel < min((outer + 1) * stretch, p->pixel_count); pixel++)
        march(task, pixel, first, vectors);
}
