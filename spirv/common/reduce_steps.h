/* The steps of a reduction that both schedules take, once the kernel has defined its own. */
#pragma once

INLINE Acc first_acc(const Task *task, idx k, int lanes, Place place, vec unit) {
    place.unit = unit;
    return MERGING ? identity() : begin(task, k, lanes, place);
}

INLINE Acc next_acc(const Task *task, Stage stage, Acc acc, Place place, vec unit) {
    place.unit = unit;
    if (!MERGING)
        return accumulate(task, acc, place);
    Acc partial = identity();
    UNROLLED(f, SAVED_FIELDS, SAVED_FIELDS) {
        vec saved = read_place(place, stage.merged + f * stage.shape->merged_field);
        partial.field[f] = place.valid ? saved : partial.field[f];
    }
    if (RESCALES) {
        vec worth = read_place(place, stage.merged + SAVED_FIELDS * stage.shape->merged_field);
        partial = rescaled(partial, place.valid ? worth * unit : 1.0f);
    }
    return merge(acc, partial);
}

/* Merges the first LANES lanes into lane 0. */
INLINE Acc fold_lanes(Acc acc) {
    _Pragma("unroll") for (int distance = WIDTH / 2; distance > 0; distance /= 2) {
        if (distance < LANES) {
            Acc upper = acc;
            UNROLLED(f, SAVED_FIELDS, SAVED_FIELDS) {
                EACH_LANE(lane)
                    upper.field[f][lane] = acc.field[f][lane ^ distance];
            }
            acc = merge(acc, upper);
        }
    }
    return settle(acc);
}

INLINE void hand_over(const Task *task, Stage stage, Acc acc, vec unit, idx split, idx k,
                      int lanes) {
    if (SPLIT)
        save_partials(stage, acc, unit, split, k, lanes);
    else
        finish(task, acc, unit, k, lanes);
}
