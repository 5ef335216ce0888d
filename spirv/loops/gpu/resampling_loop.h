/* A work-item takes one column through a strip of rows. It filters each row of src once along the
 * width and the depth, and keeps the last few in registers for the outputs that share them.
 *
 * Its lanes are planes, which share their taps. Only where the width is doubled or halved do they
 * follow the width, since each lane's taps then have a fixed place in a vector of src. */
#pragma once

#include "mend.h"

#define SCALING SPEC(24)
/* When HALVED, output o's first tap is 2 * o + PHASE. */
#define PHASE SPEC(25)
/* Set if rows are needed two at a time, so that both can be in flight. */
#define PAIRS_ROWS SPEC(26)
/* Set to walk every other strip upwards. The rows that two strips share are then read by both at
 * about the same time, and come from memory once. */
#define ALTERNATES SPEC(15)

enum Scaling { ANY_SCALING, DOUBLED, HALVED };

typedef struct {
    idx plane;
    int depth, strip, column;
} Item;

/* What a work-item knows of its taps along the width. Where the lanes follow the width, the
 * offsets are those of the element before their run, of the run, and of the element after it. */
typedef struct {
    idx offsets[MAX_TAPS];
    vec weights[MAX_TAPS];
    idx base;
    int od, ow, first;
} Column;

INLINE int run_length(void) {
    return SCALING == DOUBLED ? LANES / 2 : LANES * 2;
}

INLINE Column find_column(const Task *task, Item item) {
    int ow = item.column;
    Column column = {.base = src_plane(task, item.plane), .od = item.depth, .ow = ow};
    if (SCALING == ANY_SCALING) {
        column.first = first_tap(task, W, ow);
        UNROLLED(t, MAX_TAPS, TAPS_W) {
            column.offsets[t] = tap_offset(task, W, column.first + t);
            column.weights[t] = weight_of(task, W, ow, t);
        }
        return column;
    }
    int start = SCALING == DOUBLED ? ow >> 1 : ow * 2;
    column.offsets[0] = tap_offset(task, W, start - 1);
    column.offsets[1] = start;
    column.offsets[2] = tap_offset(task, W, start + run_length());
    UNROLLED(t, MAX_TAPS, WEIGHING == PICKED ? 0 : TAPS_W) {
        const global uchar *weights = (const global uchar *)weights_of(task, W, ow, t);
        column.weights[t] = as_vec(read_run(sizeof(float), weights, LANES));
    }
    return column;
}

INLINE vec read_planes(const Task *task, idx offset) {
    return from_bits(load_bits(task->src, offset, LANES));
}

/* Many taps come in whole groups, filled up with weights of 0. */
INLINE vec filter_planes(const Task *task, const Column *column, idx row) {
    vec sum = 0.0f;
    UNROLLED(t, MAX_TAPS, TAPS_W)
        sum = add_tap(sum, read_planes(task, row + column->offsets[t]), column->weights[t]);
    for (int group = 0; !TAPS_W && group < tap_count(task, W); group += MAX_TAPS) {
        UNROLLED(member, MAX_TAPS, MAX_TAPS) {
            int t = group + member;
            vec x = read_planes(task, row + tap_offset(task, W, column->first + t));
            sum = add_tap(sum, x, weight_of(task, W, column->ow, t));
        }
    }
    return sum;
}

INLINE vec doubled_tap(int tap, float before, vec run, float after) {
    if (TAPS_W == 1)
        return run.s00112233;
    if (tap == 0)
        return (vec)(before, run.s0011, run.s223);
    return (vec)(run.s011, LANES == WIDTH ? run.s2 : after, run.s233, after);
}

#define HALVED_LANES 4
_Static_assert(HALVED_LANES == vec_step(float4), "halved_tap takes four lanes from a run of eight");

INLINE vec halved_tap(int tap, float before, vec run, float after) {
    int place = tap + PHASE;
    float4 lanes = place == 0 ? run.even : run.odd;
    lanes = place < 0 ? (float4)(before, run.s135) : lanes;
    lanes = place > 1 ? (float4)(run.s246, after) : lanes;
    return (vec)(lanes, lanes);
}

INLINE vec filter_run(const Task *task, const Column *column, idx row) {
    int size = size_of(type_of(SRC));
    const global uchar *start = address_of(task->src, row + column->offsets[1]);
    vec run = from_bits(read_run(size, start, run_length()));
    float before = from_bits(read_element(size, address_of(task->src, row + column->offsets[0]))).x;
    float after = from_bits(read_element(size, address_of(task->src, row + column->offsets[2]))).x;
    vec sum = 0.0f;
    UNROLLED(t, MAX_TAPS, TAPS_W) {
        vec x = SCALING == DOUBLED ? doubled_tap(t, before, run, after)
                                   : halved_tap(t, before, run, after);
        sum = add_tap(sum, x, column->weights[t]);
    }
    return sum;
}

INLINE vec filter_row(const Task *task, const Column *column, int ih) {
    idx base = column->base + tap_offset(task, H, ih);
    vec sum = 0.0f;
    int tap = 0;
    do {
        idx row = base;
        if (HAS_DEPTH)
            row += tap_offset(task, D, first_tap(task, D, column->od) + tap);
        vec x = SCALING == ANY_SCALING ? filter_planes(task, column, row)
                                       : filter_run(task, column, row);
        sum = HAS_DEPTH ? add_tap(sum, x, weight_of(task, D, column->od, tap)) : x;
    } while (HAS_DEPTH && ++tap < tap_count(task, D));
    return sum;
}

/* What one output leaves for the next in its strip. */
typedef struct {
    int next;             /* the first row that has not been read */
    vec recent[MAX_TAPS]; /* with few taps, the rows before it, latest first */
    vec sum;              /* with many, the part that those rows have in the next output */
} Carried;

INLINE void push_row(Carried *carried, vec row) {
    UNROLLED(n, MAX_TAPS - 1, MAX_TAPS)
        carried->recent[MAX_TAPS - 1 - n] = carried->recent[MAX_TAPS - 2 - n];
    carried->recent[0] = row;
    carried->next++;
}

/* Upwards, rows are counted by their negatives. */
INLINE vec sum_few_rows(const Task *task, const Column *column, Carried *carried, int oh,
                        bool upwards) {
    int first = upwards ? 1 - TAPS_H - first_tap(task, H, oh) : first_tap(task, H, oh);
    carried->next = max(carried->next, first);
    while (carried->next < first + TAPS_H) {
        UNROLLED(n, 2, 1 + PAIRS_ROWS)
            push_row(carried, filter_row(task, column, upwards ? -carried->next : carried->next));
    }
    vec sum = 0.0f;
    UNROLLED(age, MAX_TAPS, TAPS_H) {
        float weight = weight_of(task, H, oh, upwards ? age : TAPS_H - 1 - age);
        sum = add_tap(sum, carried->recent[age], weight);
    }
    return sum;
}

/* Only a gradient has many taps, and there a row has a part in two outputs at most. */
INLINE vec sum_many_rows(const Task *task, const Column *column, Carried *carried, int oh) {
    int left = task->p->dst.extents[H] - oh;
    int first = first_tap(task, H, oh);
    int shared = left > 1 ? first_tap(task, H, oh + 1) : INT_MAX;
    int end = min(first + tap_count(task, H), left > 2 ? first_tap(task, H, oh + 2) : INT_MAX);
    vec sum = carried->sum;
    carried->sum = 0.0f;
    for (int ih = max(carried->next, first); ih < end; ih++) {
        vec row = filter_row(task, column, ih);
        sum = add_tap(sum, row, weight_of(task, H, oh, ih - first));
        if (ih >= shared)
            carried->sum = add_tap(carried->sum, row, weight_of(task, H, oh + 1, ih - shared));
    }
    carried->next = end;
    return sum;
}

INLINE void resample_strip(const Task *task, Stage stage, Item item) {
    const Params *p = task->p;
    Column column = find_column(task, item);
    int first = item.strip * (int)p->strip_rows;
    int rows = min((int)p->strip_rows, (int)p->dst.extents[H] - first);
    bool upwards = ALTERNATES && item.strip % 2;
    idx top = dst_offset(task, item.plane, item.depth, 0, item.column);
    Carried carried = {INT_MIN};
    for (int oh = upwards ? first + rows - 1 : first; rows > 0; rows--, oh += upwards ? -1 : 1) {
        idx target = top + oh * p->dst.strides[H];
        vec sum = TAPS_H ? sum_few_rows(task, &column, &carried, oh, upwards)
                         : sum_many_rows(task, &column, &carried, oh);
        if (is_watched())
            watch(task->probe, sum);
        if (keeps_bits())
            give_bits(stage, target, as_uvec(sum));
        else
            give(stage, target, sum);
    }
}

INLINE void mend_strip(const Task *task, Stage stage, Item item) {
    const Params *p = task->p;
    int first = item.strip * (int)p->strip_rows;
    ONE_BY_ONE(oh, first, min(first + (int)p->strip_rows, (int)p->dst.extents[H])) {
        idx target = dst_offset(task, item.plane, item.depth, oh, item.column);
        ONE_BY_ONE(lane, 0, LANES) {
            int planes = SCALING == ANY_SCALING ? lane : 0, ow = item.column + lane - planes;
            idx base = src_plane(task, item.plane) + planes * p->src.lane_step;
            if (needs_mending(given(stage, target, lane)))
                mend_lane(stage, target, lane, shrunk_output(task, base, item.depth, oh, ow));
        }
    }
}

INLINE Item find_item(const Params *p, idx index) {
    idx minor = split_off(&index, p->minor);
    int column = split_off(&index, p->columns) * (SCALING == ANY_SCALING ? 1 : LANES);
    minor += split_off(&index, p->chunks) * p->minor.extent;
    int strip = split_off(&index, p->strips);
    int depth = split_off(&index, p->depths);
    return (Item){index * p->major_pitch + minor * p->minor_pitch, depth, strip, column};
}

/* A staged dst is dense, and a work-group has whole strips. So a lane's piece runs from its first
 * work-item's first output to the next work-group's. */
INLINE idx first_output(const Task *task, idx index) {
    const Params *p = task->p;
    idx image = divide(divide(index, p->minor.by), p->columns.by);
    idx row = split_off(&image, p->strips) * p->strip_rows;
    return (image * p->dst.extents[H] + row) * p->columns.extent * p->minor.extent;
}

INLINE void resample(const Task *task) {
    const Params *p = task->p;
    idx items = p->majors * p->depths.extent * p->strips.extent * p->chunks.extent *
                p->columns.extent * p->minor.extent;
    idx first = min(group_index() * p->group_share, items);
    idx end = min(first + p->group_share, items);
    Stage stage = {task->stage, task->dst, STAGE_PITCH,
                   STAGE_PITCH ? first_output(task, first) : 0};
    for (idx index = first + get_local_id(0); index < end; index += get_local_size(0)) {
        resample_strip(task, stage, find_item(p, index));
        if (!STAGE_PITCH)
            break;
    }
    if (is_watched() && has_tripped(*task->probe)) {
        Seat seat = seat_anew();
        idx start = seat.group * p->group_share;
        for (idx index = start + seat.member; index < min(start + p->group_share, items);
             index += get_local_size(0))
            mend_strip(task, stage, find_item(p, index));
    }
    if (STAGE_PITCH) {
        barrier(CLK_LOCAL_MEM_FENCE);
        flush_stage(stage, first_output(task, end) - stage.first, LANES);
    }
}
