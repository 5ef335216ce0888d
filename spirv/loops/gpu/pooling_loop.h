/* A work-item pools each image row once along the width, and carries the rows that the next window
 * shares down its strip in registers. */
#pragma once

#include "window_item.h"

/* The rows that two consecutive windows share, or 0 if they are not carried. */
#define CARRIED SPEC(9)
#define MAX_CARRIED 4
/* Set for a maximum whose taps, once moved to the image's edge, are still taps of their window.
 * Those need no mask, since a repeated tap changes nothing. */
#define REPEATS_EDGE SPEC(10)

/* The number of tap `tap` of window `o`, or of the tap that it repeats. */
INLINE int actual_tap(const Pooling *p, int axis, int o, int tap) {
    int coordinate = tap_at(p, axis, o, tap);
    return REPEATS_EDGE ? tap + clamped(coordinate, p->axes[axis].image) - coordinate : tap;
}

/* ALONG_WIDTH, only the first and the last lane can have a tap outside the image. */
#define BY_LANE(first, inner, last)                                                                \
    (!ALONG_WIDTH            ? (ivec)(first)                                                       \
     : LANE_IDS == 0         ? (ivec)(first)                                                       \
     : LANE_IDS == LANES - 1 ? (ivec)(last)                                                        \
                             : (ivec)(inner))

INLINE ivec lane_columns(int ow) {
    return ALONG_WIDTH ? ow + LANE_IDS : ow;
}

INLINE vec read_column(const Pooling *p, Tensor image, idx row, int iw) {
    idx offset = row + clamped(iw, p->axes[W].image) * p->image.strides[W];
    int type = type_of(image.traits);
    return decode(type, read_element(size_of(type), address_of(image, offset)));
}

/* The lanes' taps, from column `iw` on. Past the first stride, all but the last lane's are those
 * that the next lane had a stride `earlier`. */
INLINE vec take_columns(const Pooling *p, Tensor image, idx row, int iw, int kw, vec earlier) {
    vec x = earlier.s12345677;
    if (kw < STRIDE_W) {
        idx second = row + (iw + STRIDE_W) * p->image.strides[W];
        int type = type_of(image.traits);
        x = decode(type, read_strided(size_of(type), address_of(image, second), step_of(image),
                                      LANES - 2))
                .s00123456;
        x.s0 = read_column(p, image, row, iw).s0;
    }
    return LANE_IDS == LANES - 1 ? read_column(p, image, row, iw + (LANES - 1) * STRIDE_W) : x;
}

INLINE Pooled pool_row(const Pooling *p, Stage image, idx base, int id, int ih, int ow) {
    bool row_inside = inside(id, p->axes[D].image) && inside(ih, p->axes[H].image);
    base +=
        spatial_offset(&p->image, clamped(id, p->axes[D].image), clamped(ih, p->axes[H].image), 0);
    int last = ow + LANES - 1;
    Pooled acc = nothing_pooled(BY_LANE(first_tap(p, W, ow), 0, 0));
    vec earlier[2] = {0};
    EACH_TAP(kw, 0, KERNEL_W) {
        int iw = tap_at(p, W, ow, kw);
        vec x =
            ALONG_WIDTH
                ? take_columns(p, image.t, base, iw, kw, STRIDE_W == 1 ? earlier[0] : earlier[1])
                : take(image, base + clamped(iw, p->axes[W].image) * p->image.strides[W]);
        earlier[1] = earlier[0];
        earlier[0] = x;
        ivec valid =
            BY_LANE(lanes_if(row_inside && inside(iw, p->axes[W].image)), lanes_if(row_inside),
                    lanes_if(row_inside && inside(tap_at(p, W, last, kw), p->axes[W].image)));
        valid = REPEATS_EDGE ? -1 : valid;
        if (kw == 0)
            acc.value = valid ? (scales_taps() ? x * tap_scale() : x) : acc.value;
        else
            acc = add_tap(acc, x, BY_LANE(actual_tap(p, W, ow, kw), kw, actual_tap(p, W, last, kw)),
                          valid);
    }
    return acc;
}

INLINE Pooled add_row(const Pooling *p, Pooled acc, Pooled row, int od, int oh, int kd, int kh) {
    row.tap += tap_number(actual_tap(p, D, od, kd), actual_tap(p, H, oh, kh), 0);
    bool starts = kh == 0 && KERNEL_D == 1 && (REPEATS_EDGE || !HAS_WORKSPACE);
    return starts ? row : combine(acc, row.value, row.tap, -1);
}

/* carried[0] is the latest row. */
INLINE void carry(Pooled *carried, Pooled row) {
    UNROLLED(n, MAX_CARRIED - 1, MAX_CARRIED)
        carried[MAX_CARRIED - 1 - n] = carried[MAX_CARRIED - 2 - n];
    carried[0] = row;
}

/* A row's last vector of columns starts early, to be whole. */
INLINE int first_column(const Pooling *p, Item item) {
    return ALONG_WIDTH ? min(item.column * LANES, (int)p->axes[W].pooled - LANES) : item.column;
}

INLINE void pool_strip(const Task *task, const Stages *stages, Item item) {
    const Pooling *p = task->p;
    int od = item.depth;
    int ow = first_column(p, item);
    int end = min(item.first_row + (int)p->strip_rows, (int)p->axes[H].pooled);
    idx base = offset_of(task->image, item.plane);
    idx target = offset_of(task->pooled, item.plane) + spatial_offset(&p->pooled, od, 0, ow);
    int first_depth = tap_at(p, D, od, 0);
    Pooled carried[MAX_CARRIED] = {0};
    EACH_TAP(kh, 0, CARRIED) {
        carry(carried,
              pool_row(p, stages->image, base, first_depth, tap_at(p, H, item.first_row, kh), ow));
    }
    for (int oh = item.first_row; oh < end; oh++) {
        Pooled acc = nothing_pooled(first_window_tap(p, od, oh, lane_columns(ow)));
        UNROLLED(n, MAX_CARRIED, MAX_CARRIED) {
            int age = MAX_CARRIED - 1 - n;
            if (age < CARRIED)
                acc = add_row(p, acc, carried[age], od, oh, 0, CARRIED - 1 - age);
        }
        for (int kd = 0; kd < KERNEL_D; kd++) {
            EACH_TAP(kh, CARRIED, KERNEL_H) {
                Pooled row = pool_row(p, stages->image, base, tap_at(p, D, od, kd),
                                      tap_at(p, H, oh, kh), ow);
                acc = add_row(p, acc, row, od, oh, kd, kh);
                carry(carried, row);
            }
        }
        idx offset = target + oh * p->pooled.strides[H];
        give(stages->pooled, offset,
             conclude(task, acc.value, item.plane, od, oh, lane_columns(ow), LANES));
        if (HAS_WORKSPACE)
            give_bits(stages->workspace, offset, encode_integers(WORKSPACE_TYPE, acc.tap));
    }
}

INLINE void mend_strip(const Task *task, Stage pooled, Item item) {
    const Pooling *p = task->p;
    int ow = first_column(p, item);
    ONE_BY_ONE(oh, item.first_row,
               min(item.first_row + (int)p->strip_rows, (int)p->axes[H].pooled)) {
        idx offset =
            offset_of(pooled.t, item.plane) + spatial_offset(&p->pooled, item.depth, oh, ow);
        ONE_BY_ONE(lane, 0, LANES) {
            idx base = offset_of(task->image, item.plane) +
                       (ALONG_WIDTH ? 0 : lane * step_of(task->image));
            if (needs_mending(given(pooled, offset, lane)))
                mend_lane(pooled, offset, lane,
                          shrunk_average(p, task->image, base, item.depth, oh,
                                         ALONG_WIDTH ? ow + lane : ow));
        }
    }
}

INLINE void pool(const Task *task) {
    const Pooling *p = task->p;
    int top = -padding_of(p, H), span = (KERNEL_H - 1) * DILATION_H + 1;
    Footprint read = {p->axes[H].image, p->axes[W].image, STRIDE_H, top, top + span - STRIDE_H};
    Footprint written = {p->axes[H].pooled, p->axes[W].pooled, 1, 0, 0};
    Stages stages;
    stages.image = make_stage(p, read, task->stage, task->image, SOURCE_PITCH);
    stages.pooled = make_stage(p, written, end_of(stages.image), task->pooled, STAGE_PITCH);
    stages.workspace = stage_after(stages.pooled, task->workspace);

    read_pieces(p, read, stages.image);
    barrier_if(SOURCE_PITCH);
    Item item = find_item(p, item_index());
    if (item.active)
        pool_strip(task, &stages, item);
    if (is_watched() && has_tripped(*task->probe))
        mend_strip(task, stages.pooled, find_item(p, index_of(seat_anew())));
    barrier_if(STAGE_PITCH);
    write_pieces(p, written, stages.pooled);
    if (HAS_WORKSPACE)
        write_pieces(p, written, stages.workspace);
}
