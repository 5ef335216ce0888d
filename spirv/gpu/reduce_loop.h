/* A team of work-items shares one split of an output, or of a vector of outputs, and merges its
 * accumulators through local memory. The first dimension of a work-group follows memory: it is
 * the team along runs, and the outputs otherwise. */
#pragma once

#include "../common/reduce_steps.h"
#include "reduce_skewed.h"

#define STEPS_IN_FLIGHT SPEC(14)
#define MAX_STEPS_IN_FLIGHT 8
/* spirv/build.py makes this NVIDIA's limit on a work-item's registers. Without one, its compiler
 * saves registers by waiting for one load before it starts the next. */
#define REGISTERS SPEC(31)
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

/* Leaves the team's result with member 0. */
INLINE Acc merge_team(Acc acc, local float *mailboxes, int lanes) {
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
        barrier(CLK_LOCAL_MEM_FENCE);
        members = staying;
    }
    return acc;
}

/* Past the end, the first step is loaded again and masked. */
#define TAKE_STEP(n)                                                                               \
    idx next = step + (n) * members;                                                               \
    acc = next_acc(task, stage, acc, find_place(shape, base, next < end ? next : step, next < end))

INLINE void reduce(const Task *task, Stage stage, local float *mailboxes) {
    const Reduction *shape = stage.shape;
    int members = get_local_size(!ALONG_RUNS), member = get_local_id(!ALONG_RUNS);
    int lanes = ALONG_RUNS ? 1 : LANES;
    idx split = group_index();
    idx tile = split_off(&split, shape->tiles);
    idx k = (tile * get_local_size(ALONG_RUNS != 0) + get_local_id(ALONG_RUNS != 0)) * lanes;
    bool active = k < shape->outputs;
    idx base = locate(KEPT, &shape->kept, k);
    Strip strip = find_strip(shape, tile);
    if (SKEWED) {
        int within = get_local_id(0) * LANES - skew_of(shape, strip, member);
        active = within < strip.count;
        base = strip.start + within;
    }
    if (split >= shape->splits)
        return;

    Acc acc = identity();
    idx end =
        shape->turn_steps ? shape->steps : min((split + 1) * shape->split_steps, shape->steps);
    idx advance = shape->turn_steps ? shape->turn_steps : STEPS_IN_FLIGHT * members;
    idx step = split * shape->split_steps + member;
    if (active && step < end) {
        acc = first_acc(task, k, lanes, find_place(shape, base, step, true));
        for (; step < end; step = step + advance) {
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
    int id = get_local_id(1) * get_local_size(0) + get_local_id(0);
    if (SKEWED)
        acc = merge_skewed(shape, strip, acc, mailboxes, id);
    else
        acc = merge_team(acc, mailboxes, lanes);
    if (SKEWED ? id < strip.count : active && member == 0)
        hand_over(task, stage, acc, split, SKEWED ? strip.k + id : k, SKEWED ? 1 : lanes);
}
