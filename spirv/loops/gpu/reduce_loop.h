/* A team of work-items shares one split of an output, or of a vector of outputs, and merges its
 * accumulators through local memory. The first dimension of a work-group follows memory: it is
 * the team along runs, and the outputs otherwise. */
#pragma once

#include "common/reduce_steps.h"
#include "reduce_skewed.h"

#define STEPS_IN_FLIGHT SPEC(14)
#define MAX_STEPS_IN_FLIGHT 8
#ifdef CAN_SKEW
#define MAILBOXES SKEWED_PITCH
#else
#define MAILBOXES (GROUP_SIZE / 2)
#endif

#define REDUCE(task, stage)                                                                        \
    local float mailboxes[SAVED_FIELDS * WIDTH * MAILBOXES];                                       \
    reduce(task, stage, mailboxes)

INLINE Place find_place(const Reduction *shape, idx base, idx step, bool wanted) {
    Place place = {shape, 0, LANES, lanes_if(wanted), (int)step, wanted ? LANES : 0};
    if (!RAGGED) {
        idx j = ALONG_RUNS ? step * LANES : step;
        place.offset = base + locate(REDUCED, &shape->reduced, j);
        place.position = ALONG_RUNS ? (int)j + LANE_IDS : place.position;
        return place;
    }
    /* Runs start anywhere. Aligned vectors cover each, and the lanes outside it are masked. */
    idx run = terms_of(REDUCED) ? step : 0;
    idx slot = terms_of(REDUCED) ? split_off(&run, shape->slots) : step;
    idx start = base + locate(REDUCED, &shape->reduced, run * shape->run_length);
    idx within = slot * LANES - (start & (LANES - 1));
    idx left = shape->run_length - within;
    int end = wanted ? min(left, (idx)LANES) : 0;
    place.offset = left > 0 ? start + within : start + within - LANES;
    uint valid = ((1u << max(end, 0)) - 1) & (~0u << max(-within, (idx)0));
    /* Bits that clang cannot see stay one test each. It would else shift each one into a mask. */
    place.valid = (valid & LANE_BITS * RAGGED) != 0;
    place.valid_count = popcount(valid);
    place.position = (int)(run * shape->run_length + within) + LANE_IDS;
    return place;
}

/* Set for teams along runs that fit one of NVIDIA's warps, and so need no barriers there. */
#define FITS_WARP SPEC(29)
#ifdef __NVPTX__
#include "arch/sm75/warp.h"
#define IN_WARP FITS_WARP
#define ANY_TEAM(holds) (IN_WARP ? warp_any(holds) : work_group_any(holds))
#else
#define IN_WARP false
#define warp_exchange(value, distance) (value)
#define ANY_TEAM(holds) work_group_any(holds)
#endif

INLINE Acc merge_in_warp(Acc acc) {
    _Pragma("nounroll") for (int distance = get_local_size(0) / 2; distance; distance /= 2) {
        Acc other = acc;
        UNROLLED(f, SAVED_FIELDS, SAVED_FIELDS)
            other.field[f].s0 = warp_exchange(acc.field[f].s0, distance);
        acc = settle(merge(acc, other));
    }
    return acc;
}

/* Leaves the team's result with member 0. */
INLINE Acc merge_team(Acc acc, local float *mailboxes, int lanes) {
    if (IN_WARP)
        return merge_in_warp(acc);
    int members = get_local_size(!ALONG_RUNS), member = get_local_id(!ALONG_RUNS);
    int teams = get_local_size(ALONG_RUNS != 0), team = get_local_id(ALONG_RUNS != 0);
    while (members > 1) {
        int staying = (members + 1) / 2, leaving = members / 2;
        int partner = member < staying ? member : member - staying;
        local float *box =
            mailboxes + (ALONG_RUNS ? team * leaving + partner : partner * teams + team);
        if (member >= staying && member < members) {
            UNROLLED(f, SAVED_FIELDS, SAVED_FIELDS) {
                UNROLLED(lane, WIDTH, lanes)
                    box[(f * WIDTH + lane) * MAILBOXES] = acc.field[f][lane];
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (member < leaving) {
            Acc other = acc;
            UNROLLED(f, SAVED_FIELDS, SAVED_FIELDS) {
                UNROLLED(lane, WIDTH, lanes)
                    other.field[f][lane] = box[(f * WIDTH + lane) * MAILBOXES];
            }
            acc = settle(merge(acc, other));
        }
        members = staying;
        if (members > 1)
            barrier(CLK_LOCAL_MEM_FENCE);
    }
    return acc;
}

/* One work-item's part: its team's output or outputs from k on, and its own steps. */
typedef struct {
    Strip strip;
    idx k, base;
    idx step, end, advance;
    int within; /* SKEWED: where its lanes start in the strip */
    int active;
} Part;

INLINE int output_lanes(void) {
    return ALONG_RUNS ? 1 : LANES;
}

INLINE int item_id(void) {
    return get_local_id(1) * get_local_size(0) + get_local_id(0);
}

/* Past the end, the first step is loaded again and masked. */
#define TAKE_STEP(n)                                                                               \
    idx next = step + (n) * members;                                                               \
    Place place =                                                                                  \
        find_place(stage.shape, part.base, next < part.end ? next : step, next < part.end);        \
    acc = next_acc(task, stage, acc, place, unit)

/* A second attempt `is_rare`, and takes one step at a time to stay small. */
INLINE Acc reduce_part(const Task *task, Stage stage, Part part, local float *mailboxes, vec unit,
                       bool is_rare) {
    int members = get_local_size(!ALONG_RUNS);
    Acc acc = identity();
    idx step = part.step;
    if (part.active && step < part.end) {
        Place first = find_place(stage.shape, part.base, step, true);
#ifdef FOLDS_EACH_STEP
        /* A run's last slot may be empty. It loads the one before, which must give the pivot. */
        if (RAGGED && !first.valid_count) {
            Place before = find_place(stage.shape, part.base, step - 1, true);
            first.valid = before.valid;
            first.valid_count = before.valid_count;
        }
#endif
        acc = first_acc(task, part.k, output_lanes(), first, unit);
        for (; step < part.end; step = step + part.advance) {
            if (is_rare) {
                _Pragma("nounroll") for (int n = 0; n < STEPS_IN_FLIGHT; n++) {
                    TAKE_STEP(n);
                }
                acc = settle(acc);
                continue;
            }
            UNROLLED(n, MAX_STEPS_IN_FLIGHT, STEPS_IN_FLIGHT) {
                TAKE_STEP(n);
            }
            /* Single elements need twice as many loads in flight. */
            if (LANES == 1 && !MERGING && STEPS_IN_FLIGHT > MAX_STEPS_IN_FLIGHT) {
                acc = settle(acc);
                UNROLLED(n, MAX_STEPS_IN_FLIGHT, STEPS_IN_FLIGHT - MAX_STEPS_IN_FLIGHT) {
                    TAKE_STEP(MAX_STEPS_IN_FLIGHT + n);
                }
            }
            acc = settle(acc);
        }
    }
    if (ALONG_RUNS && !HAS_ONE_LANE)
        acc = fold_lanes(acc);
    if (SKEWED)
        return merge_skewed(stage.shape, part.strip, acc, mailboxes, item_id());
    return merge_team(acc, mailboxes, output_lanes());
}

/* The unit of each lane that a work-item loads, from the work-items that `own` the outputs. */
INLINE vec share_units(Part part, vec unit, bool owns, local float *mailboxes) {
    if (IN_WARP)
        return warp_exchange(unit.s0, get_local_id(0));
    if (SKEWED || get_local_size(!ALONG_RUNS) > 1) {
        /* The vote orders no accesses to local memory. */
        barrier(CLK_LOCAL_MEM_FENCE);
        int lanes = output_lanes(), first = get_local_id(ALONG_RUNS != 0) * lanes;
        UNROLLED(lane, WIDTH, SKEWED ? 1 : lanes) {
            if (owns)
                mailboxes[SKEWED ? item_id() : first + lane] = unit[lane];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLLED(lane, WIDTH, lanes) {
            int at = SKEWED ? clamp(part.within + lane, 0, part.strip.count - 1) : first + lane;
            unit[lane] = mailboxes[at];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    return ALONG_RUNS ? unit.s0 : unit;
}

INLINE void reduce(const Task *task, Stage stage, local float *mailboxes) {
    const Reduction *shape = stage.shape;
    int members = get_local_size(!ALONG_RUNS), member = get_local_id(!ALONG_RUNS);
    idx split = group_index();
    idx tile = split_off(&split, shape->tiles);
    Part part = {find_strip(shape, tile)};
    part.k =
        (tile * get_local_size(ALONG_RUNS != 0) + get_local_id(ALONG_RUNS != 0)) * output_lanes();
    part.active = part.k < shape->outputs;
    part.base = locate(KEPT, &shape->kept, part.k);
    if (SKEWED) {
        part.within = get_local_id(0) * LANES - skew_of(shape, part.strip, member);
        part.active = part.within < part.strip.count;
        part.base = part.strip.start + part.within;
    }
    if (split >= shape->splits)
        return;
    part.step = split * shape->split_steps + member;
    part.end =
        shape->turn_steps ? shape->steps : min((split + 1) * shape->split_steps, shape->steps);
    part.advance = shape->turn_steps ? shape->turn_steps : STEPS_IN_FLIGHT * members;

    Acc acc = reduce_part(task, stage, part, mailboxes, 1.0f, false);
    bool owns = SKEWED ? item_id() < part.strip.count : part.active && member == 0;
    int lanes = SKEWED ? 1 : output_lanes();
    vec unit = RESCALES ? unit_for(task, acc) : 1.0f;
    if (RESCALES && RARELY(ANY_TEAM(owns & any_lane(unit != 1.0f, lanes)))) {
        acc = reduce_part(task, stage, part, mailboxes, share_units(part, unit, owns, mailboxes),
                          true);
    }
    if (owns)
        hand_over(task, stage, acc, unit, split, SKEWED ? part.strip.k + item_id() : part.k, lanes);
}
