/* A work-item takes one split of a tile of outputs, or several if they are small. It passes over
 * the tile once per run, so that it reads memory in long stretches whichever axes are reduced. */
#pragma once

#include "common/reduce_steps.h"

/* The steps at a time, 1 or STEPS_AT_ONCE, in which a tile of outputs goes through memory in order;
 * or else 0. */
#define STEP_BY_STEP SPEC(3)

/* Set when each output is one run, so its accumulator need not wait in memory. */
#define ONE_RUN SPEC(2)

/* The length of a run that fills only part of a vector, or 0. */
#define SHORT_RUN SPEC(1)

#define TILE_ACCUMULATORS 128
#define STEPS_AT_ONCE 4
#define STEPS_BETWEEN_SETTLING 16

#define REDUCE(task, stage) reduce(task, stage)

/* What one accumulator covers: an output along runs, else a vector of outputs. */
typedef struct {
    idx k, base;
    int lanes;
    int repeated; /* a row's last vector starts this many lanes early, to be whole */
} Slice;

INLINE Slice find_slice(const Reduction *shape, idx k, idx row_end) {
    Slice slice = {k, 0, ALONG_RUNS ? 1 : LANES, 0};
    if (!ALONG_RUNS && RAGGED && row_end - k < LANES) {
        slice.repeated = LANES - (row_end - k);
        slice.k -= slice.repeated;
    }
    slice.base = locate(KEPT, &shape->kept, slice.k);
    return slice;
}

/* Slot `slot` of the run that starts at index j, which is at `offset`. */
INLINE Place find_place(const Reduction *shape, idx offset, idx j, idx slot) {
    if (!ALONG_RUNS)
        return (Place){shape, offset + slot * shape->reduced.step, LANES, -1, (int)(j + slot)};
    if (SHORT_RUN)
        return (Place){shape, offset, SHORT_RUN, LANE_IDS < SHORT_RUN, (int)j + LANE_IDS};
    idx within = slot * LANES;
    return (Place){shape, offset + within, LANES, -1, (int)(j + within) + LANE_IDS};
}

/* The slot that ends a ragged run. It starts early, to be whole. */
INLINE Place find_last_place(const Reduction *shape, idx offset, idx j) {
    idx within = shape->run_length - LANES;
    ivec valid = LANE_IDS >= (int)(-shape->run_length & (LANES - 1));
    return (Place){shape, offset + within, LANES, valid, (int)(j + within) + LANE_IDS};
}

/* Whether to settle after `count` more steps: early on, and then regularly. */
INLINE bool is_due(int accumulated, int count) {
    return (uint)(accumulated + count - STEPS_AT_ONCE) % STEPS_BETWEEN_SETTLING < (uint)count;
}

/* Takes `count` slots, which is a constant. */
INLINE Acc accumulate_few(const Task *task, Stage stage, Acc acc, idx offset, idx j, idx slot,
                          int count, int accumulated, vec unit) {
    UNROLLED(n, STEPS_AT_ONCE, count)
        acc = next_acc(task, stage, acc, find_place(stage.shape, offset, j, slot + n), unit);
    if (is_due(accumulated, count))
        acc = settle(acc);
    return acc;
}

/* Only what `is_usual` repays the time that unrolled code takes to build. */
INLINE Acc accumulate_slots(const Task *task, Stage stage, Acc acc, idx offset, idx j, idx slot,
                            idx end, int accumulated, vec unit, bool is_usual) {
    const Reduction *shape = stage.shape;
    bool ragged = ALONG_RUNS && RAGGED && end == shape->slots.extent;
    bool unrolls = is_usual && !MERGING;
    for (end -= ragged; unrolls && slot + STEPS_AT_ONCE <= end;
         slot += STEPS_AT_ONCE, accumulated += STEPS_AT_ONCE)
        acc = accumulate_few(task, stage, acc, offset, j, slot, STEPS_AT_ONCE, accumulated, unit);
    bool ends_soon = ONE_RUN && unrolls;
    _Pragma("nounroll") for (; slot < end; slot++) {
        acc = next_acc(task, stage, acc, find_place(shape, offset, j, slot), unit);
        if (!ends_soon && is_due(accumulated++, 1))
            acc = settle(acc);
    }
    if (!ragged)
        return acc;
    acc = next_acc(task, stage, acc, find_last_place(shape, offset, j), unit);
    return !ends_soon && is_due(accumulated, 1) ? settle(acc) : acc;
}

INLINE void accumulate_steps(const Task *task, Stage stage, const Slice *slices, Acc *accs,
                             int count, idx offset, idx j, idx slot, idx end, int accumulated) {
    for (; STEP_BY_STEP > 1 && !MERGING && slot + STEPS_AT_ONCE <= end;
         slot += STEPS_AT_ONCE, accumulated += STEPS_AT_ONCE) {
        for (int n = 0; n < count; n++)
            accs[n] = accumulate_few(task, stage, accs[n], slices[n].base + offset, j, slot,
                                     STEPS_AT_ONCE, accumulated, 1.0f);
    }
    for (; slot < end; slot++, accumulated++) {
        for (int n = 0; n < count; n++)
            accs[n] = accumulate_few(task, stage, accs[n], slices[n].base + offset, j, slot, 1,
                                     accumulated, 1.0f);
    }
}

/* Moves each lane `distance` lanes down. */
INLINE vec drop_lanes(vec values, int distance) {
    float lanes[2 * WIDTH] = {0};
    vstore16(values, 0, lanes);
    return vload16(0, lanes + distance);
}

/* Merges the lanes of each of `count` accumulators into lane n of one, and uses them up. Each round
 * halves their number. */
INLINE Acc fold_together(Acc *accs, int count) {
    for (int n = count; n < WIDTH; n++)
        accs[n] = accs[0];
    _Pragma("nounroll") for (int left = WIDTH / 2; left > 0; left /= 2) {
        for (int n = 0; n < left; n++) {
            Acc even = identity(), odd = identity();
            UNROLLED(f, SAVED_FIELDS, SAVED_FIELDS) {
                vec a = accs[2 * n].field[f], b = accs[2 * n + 1].field[f];
                even.field[f] = (vec)(a.even, b.even);
                odd.field[f] = (vec)(a.odd, b.odd);
            }
            accs[n] = merge(even, odd);
        }
    }
    return settle(accs[0]);
}

/* The steps from `step` up to `end` that lie in one run. */
typedef struct {
    idx slot, slots, j, offset;
} Run;

INLINE Run find_run(const Reduction *shape, idx step, idx end) {
    idx number = step, slot = split_off(&number, shape->slots), j = number * shape->run_length;
    idx slots = min(shape->slots.extent - slot, end - step);
    return (Run){slot, slots, j, locate(REDUCED, &shape->reduced, j)};
}

INLINE Acc reduce_again(const Task *task, Stage stage, Slice slice, idx split, vec unit) {
    const Reduction *shape = stage.shape;
    idx first = split * shape->split_steps, end = min(first + shape->split_steps, shape->steps);
    Acc acc = identity();
    for (idx step = first; step < end;) {
        Run run = find_run(shape, step, end);
        idx start = slice.base + run.offset;
        if (step == first)
            acc = first_acc(task, slice.k, slice.lanes, find_place(shape, start, run.j, 0), unit);
        acc = accumulate_slots(task, stage, acc, start, run.j, run.slot, run.slot + run.slots,
                               step - first, unit, false);
        step += run.slots;
    }
    return settle(acc);
}

/* Hands over a vector of outputs, once those that left the range are taken again. */
INLINE void leave(const Task *task, Stage stage, Acc acc, Slice slice, idx split) {
    vec unit = RESCALES ? unit_for(task, acc) : 1.0f;
    if (RESCALES && RARELY(any_lane(unit != 1.0f, slice.lanes))) {
        if (!ALONG_RUNS)
            acc = reduce_again(task, stage, slice, split, unit);
        for (int n = 0; ALONG_RUNS && n < slice.lanes; n++) {
            Slice output = find_slice(stage.shape, slice.k + n, 0);
            if (unit[n] == 1.0f)
                continue;
            Acc again = fold_lanes(reduce_again(task, stage, output, split, unit[n]));
            UNROLLED(f, SAVED_FIELDS, SAVED_FIELDS)
                acc.field[f] = LANE_IDS == n ? again.field[f].s0 : acc.field[f];
        }
    }
    if (slice.repeated) {
        UNROLLED(f, SAVED_FIELDS, SAVED_FIELDS)
            acc.field[f] = drop_lanes(acc.field[f], slice.repeated);
        unit = RESCALES ? drop_lanes(unit, slice.repeated) : 1.0f;
    }
    idx k = slice.k + slice.repeated;
    hand_over(task, stage, acc, unit, split, k, slice.lanes - slice.repeated);
}

INLINE Acc reduce_run(const Task *task, Stage stage, Slice slice) {
    const Reduction *shape = stage.shape;
    Acc acc = first_acc(task, slice.k, slice.lanes, find_place(shape, slice.base, 0, 0), 1.0f);
    return accumulate_slots(task, stage, acc, slice.base, 0, 0, shape->slots.extent, 0, 1.0f, true);
}

INLINE void reduce_runs(const Task *task, Stage stage, idx first, int count) {
    Acc accs[WIDTH];
    for (int n = 0; n < count; n++)
        accs[n] = settle(reduce_run(task, stage, find_slice(stage.shape, first + n, 0)));
    leave(task, stage, fold_together(accs, count), (Slice){first, 0, count, 0}, 0);
}

INLINE void reduce_tile(const Task *task, Stage stage, idx number) {
    const Reduction *shape = stage.shape;
    idx split = number;
    idx row = split_off(&split, shape->tiles);
    idx column = split_off(&row, shape->row_tiles) * shape->tile_outputs;
    if (split >= shape->splits)
        return;
    idx first = row * shape->row_outputs + column;
    idx row_end = (row + 1) * shape->row_outputs;
    idx tile_end = min(first + shape->tile_outputs, row_end);
    if (ONE_RUN && ALONG_RUNS)
        reduce_runs(task, stage, first, tile_end - first);
    for (idx k = first; ONE_RUN && !ALONG_RUNS && k < tile_end; k += LANES) {
        Slice slice = find_slice(shape, k, row_end);
        leave(task, stage, settle(reduce_run(task, stage, slice)), slice, 0);
    }
    if (ONE_RUN)
        return;
    idx step = split * shape->split_steps, end = min(step + shape->split_steps, shape->steps);

    Slice slices[TILE_ACCUMULATORS];
    Acc accs[TILE_ACCUMULATORS];
    int count = 0;
    for (idx k = first; k < tile_end; k += ALONG_RUNS ? 1 : LANES, count++) {
        slices[count] = find_slice(shape, k, row_end);
        accs[count] = identity();
    }
    for (int accumulated = 0; step < end;) {
        Run run = find_run(shape, step, end);
        idx j = run.j, last = run.slot + run.slots;
        if (accumulated == 0) {
            for (int n = 0; n < count; n++) {
                Place place = find_place(shape, slices[n].base + run.offset, j, 0);
                accs[n] = first_acc(task, slices[n].k, slices[n].lanes, place, 1.0f);
            }
        }
        if (STEP_BY_STEP)
            accumulate_steps(task, stage, slices, accs, count, run.offset, j, run.slot, last,
                             accumulated);
        for (int n = 0; !STEP_BY_STEP && n < count; n++) {
            idx start = slices[n].base + run.offset;
            accs[n] = accumulate_slots(task, stage, accs[n], start, j, run.slot, last, accumulated,
                                       1.0f, true);
        }
        step += run.slots;
        accumulated += run.slots;
    }

    for (int n = 0; n < count; n++)
        accs[n] = settle(accs[n]);

    /* Along runs a tile has WIDTH outputs at most, which leave as one vector. */
    if (ALONG_RUNS) {
        accs[0] = fold_together(accs, count);
        slices[0].lanes = count;
        count = 1;
    }
    for (int n = 0; n < count; n++)
        leave(task, stage, accs[n], slices[n], split);
}

INLINE void reduce(const Task *task, Stage stage) {
    idx count = stage.shape->item_tiles;
    for (idx number = item_index() * count; number < (item_index() + 1) * count; number++)
        reduce_tile(task, stage, number);
}
