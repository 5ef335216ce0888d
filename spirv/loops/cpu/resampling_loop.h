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
/* Set if the first half of an output's taps, along each axis, were read for earlier outputs. */
#define REREADS SPEC(30)
/* Set if a pixel's planes are exactly one vector. */
#define ONE_VECTOR SPEC(31)

#define MAX_WINDOWS 4
#define WINDOW_ELEMENTS 8
_Static_assert(WINDOW_ELEMENTS == vec_step(float8), "a window is one shuffle");
#define BUFFER_ELEMENTS 16384

/* One tap of a vector of outputs. A place counts through the windows, or through the buffer. */
typedef struct Lookup {
    int places[WIDTH];
    float weights[WIDTH];
    int windows[2][MAX_WINDOWS];
} Lookup;

/* The vector to compute: `within` elements into a pixel, or into a row of a batch. */
typedef struct {
    idx base, within;
    int od, oh, ow, lanes;
    bool is_inside; /* whether whole vectors are known to end within src */
} Output;

INLINE vec read_vector(const Task *task, idx offset, Output out) {
    Tensor src = task->src;
    bool is_run = access_of(SRC) == RUN;
    offset += is_run ? out.within : out.within * src.view->step;
    bool whole = (is_run && (!IS_RAGGED || out.is_inside)) ||
                 reads_whole(src, task->p->src.span, 0, offset, 1);
    Reading how = {whole, src.view->step, 1};
    return from_bits(load_masked_bits(src, how, offset, LANE_IDS < out.lanes));
}

INLINE int first_new_tap(const Task *task, int axis) {
    return REREADS ? tap_count(task, axis) / 2 : 0;
}

/* The new taps along `axis` start at `offset` and are read in turns. Memory is much faster in
 * order, so that is how their successors are prefetched. */
INLINE void prefetch_taps(const Task *task, int axis, idx offset, Output out) {
    int count = tap_count(task, axis) - first_new_tap(task, axis);
    for (int n = 0; n < count; n++)
        look_straight_ahead(task->src, offset + out.within * count + n * WIDTH);
}

INLINE vec sum_along_width(const Task *task, idx row, Output out, bool is_new) {
    int count = tap_count(task, W);
    const global idx *offsets = (const global idx *)task->lookups + (idx)out.ow * count;
    if (is_new)
        prefetch_taps(task, W, row + offsets[first_new_tap(task, W)], out);
    vec sum = 0.0f;
    for (int t = 0; t < count; t++) {
        vec x = read_vector(task, row + offsets[t], out);
        sum = add_tap(sum, x, weight_of(task, W, out.ow, t));
    }
    return sum;
}

INLINE vec sum_along_height(const Task *task, idx image, Output out) {
    int first = first_tap(task, H, out.oh), first_new = first_new_tap(task, H);
    if (IN_BATCHES)
        prefetch_taps(task, H, image + tap_offset(task, H, first + first_new), out);
    vec sum = 0.0f;
    for (int t = 0; t < tap_count(task, H); t++) {
        idx row = image + tap_offset(task, H, first + t);
        vec x = IN_BATCHES ? read_vector(task, row, out)
                           : sum_along_width(task, row, out, t >= first_new);
        sum = add_tap(sum, x, weight_of(task, H, out.oh, t));
    }
    return sum;
}

INLINE vec sum_taps(const Task *task, Output out) {
    vec sum = 0.0f;
    for (int t = 0; t < tap_count(task, D); t++) {
        idx image = HAS_DEPTH ? tap_offset(task, D, first_tap(task, D, out.od) + t) : 0;
        vec x = sum_along_height(task, out.base + image, out);
        sum = HAS_DEPTH ? add_tap(sum, x, weight_of(task, D, out.od, t)) : x;
    }
    return sum;
}

INLINE int lanes_left(idx remaining) {
    return IS_RAGGED ? min(remaining, (idx)WIDTH) : WIDTH;
}

INLINE void write_vector(const Task *task, Writer *writer, idx offset, int lanes, vec values) {
    if (is_watched())
        watch(task->probe, values);
    if (IS_RAGGED)
        write_bits(writer, offset, writer->t.view->step, lanes, to_bits(values));
    else
        store_bits(writer->t, offset, WIDTH, to_bits(values));
}

INLINE void resample_pixel(const Task *task, Writer *writer, idx target, Output out) {
    idx planes = ONE_VECTOR ? WIDTH : task->p->major_pitch;
    idx step = access_of(DST) <= STREAMED ? 1 : task->p->dst.lane_step;
    out.lanes = WIDTH, out.is_inside = true;
    _Pragma("nounroll") for (out.within = 0; out.within + WIDTH <= planes; out.within += WIDTH)
        write_vector(task, writer, target + out.within * step, WIDTH, sum_taps(task, out));
    out.lanes = planes - out.within, out.is_inside = false;
    if (IS_RAGGED && out.lanes)
        write_vector(task, writer, target + out.within * step, out.lanes, sum_taps(task, out));
}

/* Long rows are cut into chunks, so that those which the next output shares stay in the cache. */
INLINE void resample_pixels(const Task *task, Writer *writer) {
    const Params *p = task->p;
    idx major = item_index();
    int first_column = split_off(&major, p->chunks) * p->columns.extent;
    int first_row = split_off(&major, p->strips) * p->strip_rows;
    int od = split_off(&major, p->depths);
    if (major >= p->majors)
        return;
    int end_column = min(first_column + p->columns.extent, p->dst.extents[W]);
    int end_row = min(first_row + p->strip_rows, p->dst.extents[H]);
    idx plane = major * p->major_pitch, base = src_plane(task, plane);
    for (int oh = first_row; oh < end_row; oh++) {
        _Pragma("nounroll") for (int ow = first_column; ow < end_column; ow++) {
            Output out = {base, .od = od, .oh = oh, .ow = ow};
            resample_pixel(task, writer, dst_offset(task, plane, od, oh, ow), out);
        }
    }
}

INLINE float8 look_up(const float *buffer, const global Lookup *lookup, int part) {
    float8 picked = 0.0f;
    if (!WINDOWS) {
        UNROLLED(lane, 8, 8)
            picked[lane] = buffer[lookup->places[8 * part + lane]];
    }
    int8 places = vload8(part, lookup->places);
    for (int n = 0; n < WINDOWS; n++) {
        float8 found = shuffle(vload8(0, buffer + lookup->windows[part][n]), as_uint8(places));
        picked = n == 0 ? found : places >= WINDOW_ELEMENTS * n ? found : picked;
    }
    return picked;
}

/* The part of each row that a work-item takes, in elements. */
typedef struct {
    idx src_start, src_length, dst_start, dst_length;
} Chunk;

INLINE Chunk find_chunk(const Task *task, idx number) {
    const Params *p = task->p;
    idx first = number * p->columns.extent, end = min(first + p->columns.extent, p->dst.extents[W]);
    idx high = p->src.extents[W];
    idx low = first ? clamp((idx)first_tap(task, W, first), (idx)0, high - 1) : 0;
    if (end < p->dst.extents[W])
        high = clamp((idx)first_tap(task, W, end - 1) + tap_count(task, W), (idx)1, high);
    idx planes = p->major_pitch;
    return (Chunk){low * planes, (high - low) * planes, first * planes, (end - first) * planes};
}

/* Where a row of the flat order lies. Its strips are single rows. */
INLINE Output find_row(const Params *p, idx row, idx *plane) {
    int oh = split_off(&row, p->strips);
    int od = HAS_DEPTH ? split_off(&row, p->depths) : 0;
    *plane = row * p->major_pitch;
    return (Output){.od = od, .oh = oh};
}

INLINE void fill_rows(const Task *task, float *buffer, Output out, idx rows, idx length,
                      bool is_inside) {
    out.is_inside = is_inside;
    _Pragma("nounroll") for (; rows > 0; rows--, out.oh++, buffer += length) {
        _Pragma("nounroll") for (out.within = 0; out.within < length; out.within += WIDTH) {
            out.lanes = lanes_left(length - out.within);
            vstore16(sum_taps(task, out), 0, buffer + out.within);
        }
    }
}

INLINE void fill_buffer(const Task *task, float *buffer, Chunk chunk, idx row, idx end) {
    const Params *p = task->p;
    idx reach = tap_offset(task, D, INT_MAX) + tap_offset(task, H, INT_MAX) + chunk.src_length;
    while (row < end) {
        idx plane;
        Output out = find_row(p, row, &plane);
        out.base = src_plane(task, plane) + chunk.src_start;
        idx rows = min(end - row, p->strips.extent - out.oh);
        if (!IS_RAGGED || out.base + reach + WIDTH <= p->src.span)
            fill_rows(task, buffer, out, rows, chunk.src_length, true);
        else
            fill_rows(task, buffer, out, rows, chunk.src_length, false);
        buffer += rows * chunk.src_length;
        row += rows;
    }
}

INLINE void empty_buffer(const Task *task, Writer *writer, const float *buffer,
                         const global Lookup *lookup, idx target, idx length) {
    _Pragma("nounroll") for (idx at = 0; at < length; at += WIDTH) {
        vec sum = 0.0f;
        for (int t = 0; t < tap_count(task, W); t++, lookup++) {
            vec x = (vec)(look_up(buffer, lookup, 0), look_up(buffer, lookup, 1));
            sum = add_tap(sum, x, vload16(0, lookup->weights));
        }
        write_vector(task, writer, target + at, lanes_left(length - at), sum);
    }
}

/* A batch has strip_rows rows, which follow one another in dst and may span several planes. */
INLINE void resample_batches(const Task *task, Writer *writer) {
    const Params *p = task->p;
    float buffer[BUFFER_ELEMENTS + WIDTH] __attribute__((aligned(64)));
    idx share = item_index();
    Chunk chunk = find_chunk(task, split_off(&share, p->chunks));
    const global Lookup *lookups = task->lookups;
    lookups += chunk.dst_start / WIDTH * tap_count(task, W);
    idx first = share * p->group_share;
    idx end = min(first + p->group_share, p->majors * p->depths.extent * p->strips.extent);
    for (idx row = first; row < end; row += p->strip_rows) {
        idx rows = min(end - row, p->strip_rows), plane;
        fill_buffer(task, buffer, chunk, row, row + rows);
        Output out = find_row(p, row, &plane);
        idx target = dst_offset(task, plane, out.od, out.oh, 0) + chunk.dst_start;
        empty_buffer(task, writer, buffer, lookups, target, rows * chunk.dst_length);
    }
}

/* A work-item's rows are consecutive in the flat order, and it has the same chunk of each. */
INLINE void mend_rows(Params p, idx item, global void *dst, const global void *src,
                      const global int *table) {
    Task task = {&p, tensor(src, SRC, 0), tensor(dst, DST, 0), table};
    int left = split_off(&item, p.chunks) * p.columns.extent;
    idx height = p.dst.extents[H], first = item * p.group_share, end = first + p.group_share;
    if (!IN_BATCHES) {
        idx top = split_off(&item, p.strips) * p.strip_rows;
        first = item * height + top;
        end = item * height + min(top + p.strip_rows, height);
    }
    for (idx row = first; row < min(end, p.majors * p.depths.extent * height); row++) {
        idx major = row / height;
        int oh = row % height, od = split_off(&major, p.depths);
        ONE_BY_ONE(ow, left, min(left + p.columns.extent, p.dst.extents[W])) {
            for (idx plane = major * p.major_pitch; plane < (major + 1) * p.major_pitch; plane++) {
                idx offset = dst_offset(&task, plane, od, oh, ow);
                if (needs_mending(element_at(task.dst, offset)))
                    mend_element(task.dst, offset,
                                 shrunk_output(&task, src_plane(&task, plane), od, oh, ow));
            }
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
    if (is_watched() && has_tripped(*task->probe))
        mend_rows(*task->p, item_index(), task->dst.data, task->src.data, task->table);
}
