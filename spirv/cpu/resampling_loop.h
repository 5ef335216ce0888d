/* A work-item writes a strip of rows from start to end, in one of two ways.
 *
 * Where a pixel has many planes, those are the lanes, and each output sums its taps from src.
 * Otherwise a batch of rows is filtered along the depth and the height into a buffer, from which
 * tables pick each output's taps along the width. */
#pragma once

#include "masked_load.h"
#include "writer.h"

#define IN_BATCHES SPEC(27)
/* The runs of eight elements that hold one tap of eight outputs, or 0 for more than MAX_WINDOWS. */
#define WINDOWS SPEC(28)
/* Set if what the lanes follow does not end with a whole vector. */
#define IS_RAGGED SPEC(29)

#define MAX_WINDOWS 4
#define BUFFER_ELEMENTS 16384

/* One tap of a vector of outputs. A place counts through the windows, or through the buffer. */
typedef struct {
    int places[WIDTH];
    float weights[WIDTH];
    int windows[2][MAX_WINDOWS];
} Lookup;

INLINE vec read_vector(const Task *task, idx offset, int lanes) {
    Tensor src = task->src;
    bool whole = access_of(SRC) == RUN && !IS_RAGGED;
    Reading how = {whole || reads_whole(src, task->p->src.span, 0, offset, 1), src.view->step, 1};
    look_ahead(src, offset);
    return from_bits(load_masked_bits(src, how, offset, LANE_IDS < lanes));
}

INLINE vec sum_along_width(const Task *task, idx row, int ow, int lanes) {
    if (IN_BATCHES)
        return read_vector(task, row, lanes);
    vec sum = 0.0f;
    for (int t = 0; t < tap_count(task, W); t++) {
        vec x = read_vector(task, row + tap_offset(task, W, first_tap(task, W, ow) + t), lanes);
        sum = add_tap(sum, x, weight_of(task, W, ow, t));
    }
    return sum;
}

INLINE vec sum_along_height(const Task *task, idx image, int oh, int ow, int lanes) {
    vec sum = 0.0f;
    for (int t = 0; t < tap_count(task, H); t++) {
        idx row = image + tap_offset(task, H, first_tap(task, H, oh) + t);
        sum = add_tap(sum, sum_along_width(task, row, ow, lanes), weight_of(task, H, oh, t));
    }
    return sum;
}

INLINE vec sum_taps(const Task *task, idx base, int od, int oh, int ow, int lanes) {
    vec sum = 0.0f;
    for (int t = 0; t < tap_count(task, D); t++) {
        idx image = HAS_DEPTH ? base + tap_offset(task, D, first_tap(task, D, od) + t) : base;
        vec x = sum_along_height(task, image, oh, ow, lanes);
        sum = HAS_DEPTH ? add_tap(sum, x, weight_of(task, D, od, t)) : x;
    }
    return sum;
}

INLINE int lanes_left(idx remaining) {
    return IS_RAGGED ? min(remaining, (idx)WIDTH) : WIDTH;
}

INLINE void resample_pixels(const Task *task, Writer *writer) {
    const Params *p = task->p;
    idx major = item_index();
    int first_row = split_off(&major, p->strips) * p->strip_rows;
    int od = split_off(&major, p->depths);
    if (major >= p->majors)
        return;
    idx planes = p->major_pitch, base = src_plane(task, major * planes);
    for (int oh = first_row; oh < min(first_row + p->strip_rows, p->dst.extents[H]); oh++) {
        for (int ow = 0; ow < p->dst.extents[W]; ow++) {
            idx target = dst_offset(task, major * planes, od, oh, ow);
            _Pragma("nounroll") for (idx plane = 0; plane < planes; plane += WIDTH) {
                int lanes = lanes_left(planes - plane);
                vec sum = sum_taps(task, base + plane * p->src.lane_step, od, oh, ow, lanes);
                write_bits(writer, target + plane * p->dst.lane_step, p->dst.lane_step, lanes,
                           to_bits(sum));
            }
        }
    }
}

/* Compilers turn this into one permutation. */
INLINE float8 permuted(float8 window, int8 places) {
    float8 picked;
    UNROLLED(lane, 8, 8)
        picked[lane] = window[places[lane]];
    return picked;
}

INLINE float8 look_up(const float *buffer, const global Lookup *lookup, int part) {
    float8 picked = 0.0f;
    if (!WINDOWS) {
        UNROLLED(lane, 8, 8)
            picked[lane] = buffer[lookup->places[8 * part + lane]];
    }
    int8 places = vload8(part, lookup->places);
    for (int n = 0; n < WINDOWS; n++) {
        float8 found = permuted(vload8(0, buffer + lookup->windows[part][n]), places & 7);
        picked = n == 0 ? found : places >= 8 * n ? found : picked;
    }
    return picked;
}

INLINE void fill_buffer(const Task *task, float *buffer, idx first_row, int rows) {
    const Params *p = task->p;
    int length = p->src.extents[W] * p->major_pitch;
    for (int row = 0; row < rows; row++) {
        idx major = first_row + row;
        int oh = split_off(&major, p->strips);
        int od = HAS_DEPTH ? split_off(&major, p->depths) : 0;
        idx base = src_plane(task, major * p->major_pitch);
        _Pragma("nounroll") for (int at = 0; at < length; at += WIDTH) {
            vec sum = sum_taps(task, base + at, od, oh, 0, lanes_left(length - at));
            vstore16(sum, 0, buffer + row * length + at);
        }
    }
}

/* dst is dense, and a batch has strip_rows rows, which may span several planes. */
INLINE void resample_batches(const Task *task, Writer *writer) {
    const Params *p = task->p;
    float buffer[BUFFER_ELEMENTS + WIDTH] __attribute__((aligned(64)));
    idx length = p->dst.extents[W] * p->major_pitch;
    idx first = item_index() * p->group_share;
    idx end = min(first + p->group_share, p->majors * p->depths.extent * p->strips.extent);
    for (idx row = first; row < end; row += p->strip_rows) {
        int rows = min(end - row, p->strip_rows);
        fill_buffer(task, buffer, row, rows);
        const global Lookup *lookup = task->lookups;
        _Pragma("nounroll") for (idx at = 0; at < rows * length; at += WIDTH) {
            vec sum = 0.0f;
            for (int t = 0; t < tap_count(task, W); t++, lookup++) {
                vec x = (vec)(look_up(buffer, lookup, 0), look_up(buffer, lookup, 1));
                sum = add_tap(sum, x, vload16(0, lookup->weights));
            }
            int lanes = min(rows * length - at, (idx)WIDTH);
            write_bits(writer, row * length + at, 1, lanes, to_bits(sum));
        }
    }
}

INLINE void resample(const Task *task) {
    WRITER(writer, task->dst);
    if (IN_BATCHES)
        resample_batches(task, &writer);
    else
        resample_pixels(task, &writer);
    flush(&writer);
}
