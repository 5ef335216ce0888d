/* A work-item takes one split of a tile of outputs, or several if they are small. It passes over
 * the tile once per run, so that it reads memory in long stretches whichever axes are reduced. */
#pragma once

#include "../common/reduce_steps.h"

/* Set when a tile of outputs is read one step at a time, which goes through memory in order. */
#define STEP_BY_STEP SPEC(3)

/* Set when each output is one run, so its accumulator need not wait in memory. */
#define ONE_RUN SPEC(2)

#define TILE_ACCUMULATORS 128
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
    idx within = slot * LANES;
    return (Place){shape, offset + within, LANES, -1, (int)(j + within) + LANE_IDS};
}

/* The slot that ends a ragged run. It starts early, to be whole. */
INLINE Place find_last_place(const Reduction *shape, idx offset, idx j) {
    idx within = shape->run_length - LANES;
    ivec valid = LANE_IDS >= (int)(-shape->run_length & (LANES - 1));
    return (Place){shape, offset + within, LANES, valid, (int)(j + within) + LANE_IDS};
}

INLINE Acc absorb_slots(const Task *task, Stage stage, Acc acc, idx offset, idx j, idx slot,
                        idx end, int absorbed) {
    const Reduction *shape = stage.shape;
    bool ragged = ALONG_RUNS && RAGGED && end == shape->slots.extent;
    for (end -= ragged; slot < end; slot++) {
        acc = next_acc(task, stage, acc, find_place(shape, offset, j, slot));
        if (++absorbed % STEPS_BETWEEN_SETTLING == 4)
            acc = settle(acc);
    }
    return ragged ? next_acc(task, stage, acc, find_last_place(shape, offset, j)) : acc;
}

INLINE void absorb_steps(const Task *task, Stage stage, const Slice *slices, Acc *accs, int count,
                         idx offset, idx j, idx slot, idx end, int absorbed) {
    for (; slot < end; slot++) {
        for (int n = 0; n < count; n++) {
            Place place = find_place(stage.shape, slices[n].base + offset, j, slot);
            accs[n] = next_acc(task, stage, accs[n], place);
        }
        if (++absorbed % STEPS_BETWEEN_SETTLING == 4) {
            for (int n = 0; n < count; n++)
                accs[n] = settle(accs[n]);
        }
    }
}

/* Moves each lane `distance` lanes down. */
INLINE Acc drop_lanes(Acc acc, int distance) {
    UNROLLED(f, SAVED_FIELDS, SAVED_FIELDS) {
        float lanes[2 * WIDTH] = {0};
        vstore16(acc.field[f], 0, lanes);
        acc.field[f] = vload16(0, lanes + distance);
    }
    return acc;
}

/* Makes lane 0 of `acc` lane n of `outputs`. */
INLINE void collect(Acc *outputs, int n, Acc acc) {
    UNROLLED(f, SAVED_FIELDS, SAVED_FIELDS)
        ((float *)&outputs->field[f])[n] = acc.field[f].s0;
}

INLINE void reduce_runs(const Task *task, Stage stage, idx first, int count) {
    const Reduction *shape = stage.shape;
    Acc outputs = identity();
    for (int n = 0; n < count; n++) {
        idx base = locate(KEPT, &shape->kept, first + n);
        Acc acc = first_acc(task, first + n, 1, find_place(shape, base, 0, 0));
        acc = absorb_slots(task, stage, acc, base, 0, 0, shape->slots.extent, 0);
        collect(&outputs, n, fold_lanes(settle(acc)));
    }
    hand_over(task, stage, outputs, 0, first, count);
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
    if (ONE_RUN) {
        reduce_runs(task, stage, first, tile_end - first);
        return;
    }
    idx step = split * shape->split_steps, end = min(step + shape->split_steps, shape->steps);

    Slice slices[TILE_ACCUMULATORS];
    Acc accs[TILE_ACCUMULATORS];
    int count = 0;
    for (idx k = first; k < tile_end; k += ALONG_RUNS ? 1 : LANES, count++) {
        slices[count] = find_slice(shape, k, row_end);
        accs[count] = identity();
    }
    for (int absorbed = 0; step < end;) {
        idx run = step;
        idx slot = split_off(&run, shape->slots);
        idx slots = min(shape->slots.extent - slot, end - step);
        idx j = run * shape->run_length;
        idx offset = locate(REDUCED, &shape->reduced, j);
        if (absorbed == 0) {
            for (int n = 0; n < count; n++) {
                Place place = find_place(shape, slices[n].base + offset, j, 0);
                accs[n] = first_acc(task, slices[n].k, slices[n].lanes, place);
            }
        }
        if (STEP_BY_STEP)
            absorb_steps(task, stage, slices, accs, count, offset, j, slot, slot + slots, absorbed);
        for (int n = 0; !STEP_BY_STEP && n < count; n++) {
            idx start = slices[n].base + offset;
            accs[n] = absorb_slots(task, stage, accs[n], start, j, slot, slot + slots, absorbed);
        }
        step += slots;
        absorbed += slots;
    }

    for (int n = 0; n < count; n++)
        accs[n] = settle(accs[n]);

    /* Along runs a tile has WIDTH outputs at most, which leave as one vector. */
    if (ALONG_RUNS) {
        for (int n = 0; n < count; n++)
            collect(accs, n, fold_lanes(accs[n]));
        slices[0].lanes = count;
        count = 1;
    }
    for (int n = 0; n < count; n++) {
        Slice slice = slices[n];
        Acc acc = slice.repeated ? drop_lanes(accs[n], slice.repeated) : accs[n];
        hand_over(task, stage, acc, split, slice.k + slice.repeated, slice.lanes - slice.repeated);
    }
}

INLINE void reduce(const Task *task, Stage stage) {
    idx count = stage.shape->item_tiles;
    for (idx number = item_index() * count; number < (item_index() + 1) * count; number++)
        reduce_tile(task, stage, number);
}
