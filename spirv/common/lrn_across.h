/* LRN across channels with a short window. A vector holds neighbouring channels of one pixel, and
 * the window slides over it and the vectors on either side, in registers. */
#pragma once

#include "lrn_range.h"
#ifdef CPU_SCHEDULE
#include <masked_load.h>
#endif

#define BACKWARD SPEC(20)
/* The traits of the view from pixels to offsets. DATA has those of channels. */
#define PIXELS SPEC(21)
/* Set when the channels of all pixels are taken as one line, so vectors may span pixels. */
#define FLAT SPEC(22)
/* Set when they do not, since each pixel has whole vectors. */
#define WHOLE_PIXELS SPEC(25)
/* Set when the line's last vector is not whole. */
#define RAGGED SPEC(23)
/* Set when that vector is whole only with a blocked layout's padding lanes. */
#define PADDED SPEC(24)
/* GPU: the lanes of that vector, if they move one by one and whole vectors come before; else 0.
 * All masks then come down to two conditions, so none holds back a load. */
#define TAIL SPEC(26)
/* GPU: set when a work-item takes a single vector. */
#define ONE_VECTOR SPEC(8)

/* GPU: the channels of a line that is shorter than a vector, or else 0. */
#define SHORT_LINE SPEC(9)

#define MAX_REACH 4

typedef struct {
    View pixels, channels;
    idx pixel_count, line_length, span;
    idx image_pixels;   /* the pixels that are evenly spaced */
    idx segment_length; /* the part of a line, or the pixels, that a work-item takes */
    Axis segments, pixel_items;
    Axis channel_count;
    int lane_channels[WIDTH]; /* of a vector that starts with a pixel */
    Response response;
} Params;

typedef struct {
    const Params *p;
    Tensor dst, src, diff_dst;
    local uchar *stage;
    Peaks *peaks;
} Task;

typedef struct {
    vec previous, current, next;
} Neighbours;

INLINE Neighbours advanced(Neighbours n, vec next) {
    return (Neighbours){n.current, n.next, next};
}

INLINE vec shifted(Neighbours n, int distance) {
    vec result;
    EACH_LANE(lane) {
        int from = lane + distance, within = from & (WIDTH - 1);
        result[lane] = from < 0       ? n.previous[within]
                       : from < WIDTH ? n.current[within]
                                      : n.next[within];
    }
    return result;
}

/* The usual window, whose neighbouring lanes share sums of pairs. */
INLINE vec sum_of_five(Neighbours n) {
    vec early = shifted(n, -2), late = shifted(n, 2), sum;
    vec shared = (shifted(n, -1) + n.current) + (shifted(n, 1) + late);
    sum.even = shared.even + early.even;
    sum.odd = shared.even + late.odd;
    return sum;
}

INLINE vec window_sum(const Params *p, Neighbours n, idx c, int before, int after) {
    idx pixel = max(c, (idx)0);
    int first = split_off(&pixel, p->channel_count), count = p->channel_count.extent;
#ifdef CPU_SCHEDULE
    ivec channels = first + vload16(0, p->lane_channels);
#else
    ivec channels;
    EACH_LANE(lane)
        channels[lane] = first + p->lane_channels[lane];
#endif
    channels = channels < count ? channels : channels - count;
    if (WHOLE_PIXELS) {
        n.previous = zero_unless(first > 0, n.previous);
        n.next = zero_unless(first + WIDTH < count, n.next);
    }
    bool masks = FLAT && !WHOLE_PIXELS;
#ifndef CPU_SCHEDULE
    if (!masks && before == 2 && after == 2)
        return sum_of_five(n);
#endif
    vec sum = n.current;
    UNROLLED(step, MAX_REACH, before) {
        vec more = sum + shifted(n, -1 - step);
        sum = masks ? (channels > step ? more : sum) : more;
    }
    UNROLLED(step, MAX_REACH, after) {
        vec more = sum + shifted(n, 1 + step);
        sum = masks ? (channels < count - 1 - step ? more : sum) : more;
    }
    return sum;
}

INLINE vec window_squares(const Params *p, Neighbours x, idx c) {
    Neighbours squares = {x.previous * x.previous, x.current * x.current, x.next * x.next};
    return window_sum(p, squares, c, BEFORE, AFTER);
}

INLINE bool is_whole_at(const Params *p, idx c) {
    return (uidx)c < (uidx)(p->line_length - TAIL);
}

INLINE int lanes_at(const Params *p, idx c) {
    if (SHORT_LINE)
        return SHORT_LINE;
    if (TAIL)
        return is_whole_at(p, c) ? LANES : TAIL;
    return RAGGED ? min(p->line_length - c, (idx)LANES) : LANES;
}

/* `values` with 0 in the lanes that are off the line, unless the windows mask those anyway. */
INLINE vec on_line(const Params *p, idx c, vec values) {
    if (SHORT_LINE)
        return LANE_IDS < (c ? 0 : SHORT_LINE) ? values : 0.0f;
    bool starts = (uidx)c < (uidx)p->line_length;
    if (TAIL)
        return LANE_IDS < TAIL ? zero_unless(starts, values)
                               : zero_unless(is_whole_at(p, c), values);
    if (!FLAT && (RAGGED || PADDED))
        return LANE_IDS < (c < 0 ? 0 : (int)min(p->line_length - c, (idx)WIDTH)) ? values : 0.0f;
    return FLAT ? values : zero_unless(starts, values);
}

INLINE vec load_channels(const Params *p, Tensor t, idx base, idx c) {
    idx safe = (uidx)c < (uidx)p->line_length ? c : 0;
    idx offset = base + offset_of(t, safe);
#ifdef CPU_SCHEDULE
    look_straight_ahead(t, offset);
#else
    if (TAIL) {
        int size = size_of(type_of(t.traits));
        idx whole = is_whole_at(p, safe) ? offset : base;
        uvec bits;
        EACH_LANE(lane) {
            const global uchar *address = address_of(t, lane < TAIL ? offset : whole);
            bits[lane] = read_element(size, address + lane_distance(size, step_of(t), lane));
        }
        return on_line(p, c, decode(type_of(t.traits), bits));
    }
#endif
    return on_line(p, c, load(t, offset, lanes_at(p, safe)));
}

/* The schedule's way to store the vector at channel `c`. */
INLINE void emit(const Task *task, idx offset, idx c, int lanes, vec values);

INLINE void store_channels(const Task *task, idx base, idx c, vec values) {
    values = PADDED ? on_line(task->p, c, values) : values;
    emit(task, base + offset_of(task->dst, c), c, lanes_at(task->p, c), values);
}

/* The vectors of the segment that starts at `first`. */
INLINE int vectors_from(const Params *p, idx first) {
    return (min(p->segment_length, p->line_length - first) + WIDTH - 1) / WIDTH;
}

INLINE void march_forward(const Task *task, idx base, idx first, int vectors) {
    const Params *p = task->p;
    Neighbours x = {0.0f, load_channels(p, task->src, base, first - WIDTH),
                    load_channels(p, task->src, base, first)};
    for (int n = 0; n < vectors; n++) {
        idx c = first + n * WIDTH;
        x = advanced(x, load_channels(p, task->src, base, c + WIDTH));
        vec squares = window_squares(p, x, c);
        watch_squares(task->peaks, squares, 0, WIDTH);
        store_channels(task, base, c, x.current * damping(&p->response, squares).factor);
    }
}

/* Only the lanes from `first` up to `end` will be used. */
INLINE Terms terms_at(const Task *task, idx base, idx c, Neighbours x, int first, int end) {
    const Params *p = task->p;
    vec diff_dst = load_channels(p, task->diff_dst, base, c);
    vec squares = window_squares(p, x, c);
    Terms terms = backward_terms(&p->response, squares, x.current, diff_dst);
    watch_terms(task->peaks, squares, terms.g, first, end);
    return (Terms){terms.g, on_line(p, c, terms.t)};
}

/* The terms run one vector ahead of the stores, and src two. Before the first vector only the last
 * MAX_REACH lanes matter, and their windows reach no further back than that vector. */
INLINE void march_backward(const Task *task, idx base, idx first, int vectors) {
    const Params *p = task->p;
    Neighbours x = {0.0f, load_channels(p, task->src, base, first - WIDTH),
                    load_channels(p, task->src, base, first)};
    Neighbours t = {0.0f, terms_at(task, base, first - WIDTH, x, WIDTH - AFTER, WIDTH).t, 0.0f};
    x = advanced(x, load_channels(p, task->src, base, first + WIDTH));
    Terms here = terms_at(task, base, first, x, 0, WIDTH);
    t.next = here.t;
    for (int n = 0; n < vectors; n++) {
        idx c = first + n * WIDTH;
        x = advanced(x, load_channels(p, task->src, base, c + 2 * WIDTH));
        Terms ahead = terms_at(task, base, c + WIDTH, x, 0, ONE_VECTOR ? BEFORE : WIDTH);
        t = advanced(t, ahead.t);
        vec diff_src =
            gradient(&p->response, x.previous, here.g, window_sum(p, t, c, AFTER, BEFORE));
        watch_gradient(task->peaks, diff_src);
        store_channels(task, base, c, diff_src);
        here = ahead;
    }
}

INLINE void march(const Task *task, idx pixel, idx first, int vectors) {
    idx base = locate(PIXELS, &task->p->pixels, pixel);
    if (BACKWARD)
        march_backward(task, base, first, vectors);
    else
        march_forward(task, base, first, vectors);
}

/* Works out again a pixel's channels from `first` up to `end`, or to the end of its line. */
INLINE void mend(const Task *task, idx pixel, idx first, idx end) {
    const Params *p = task->p;
    Line line = {locate(PIXELS, &p->pixels, pixel), p->channel_count};
    Tensor src = one_by_one(task->src), dst = one_by_one(task->dst);
    _Pragma("nounroll") for (idx c = first; c < min(end, p->line_length); c++) {
        vec y = recomputed(&p->response, line, c, src, one_by_one(task->diff_dst), BACKWARD);
        write_element(size_of(type_of(DATA)), address_of(dst, line.base + offset_of(dst, c)),
                      encode(type_of(DATA), y).s0);
    }
}
