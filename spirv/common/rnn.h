/* The steps of a recurrent layer. A step has one phase or two, each of which multiplies a row for
 * each sequence by weights, and finishes the sums unit by unit. The loop, rnn_loop.h, takes the
 * products, and a kernel defines:
 *
 *   step_of_turn(task, turn)    the step of each turn from 0 to T; steps run from -1 to T - 1
 *   operand_step(phase, step)   the step whose rows it multiplies, if that is one from 0 to T - 1
 *   gather(task, at)            the Inputs that it needs beside the sums
 *   finish(task, at, in, sums)
 *   expect(task, at, part)      prefetches one of MAX_GATES parts of what those touch */
#pragma once

#ifndef __NVPTX__
/* For the units of x86 and the emulations, which want it ahead of the types. */
#include "product.h"
#endif

#include "functions.h"
#include <access.h>

/* One of Cell. */
#define CELL SPEC(18)
/* Of a vanilla cell: one of Activation. */
#define ACTIVATION SPEC(19)
/* ARRAY_BITS for each of the USERS_ARRAYS: its type, or ABSENT. */
#define ARRAY_TYPES SPEC(20)
/* That of the rows that are multiplied. */
#define STATE_TYPE SPEC(21)
/* Bit n is set if the launch runs phase n. */
#define PHASES SPEC(22)
#define PROJECTS SPEC(23)
#define HAS_LENGTHS SPEC(24)
#define TRAINING SPEC(25)
/* Set if an earlier launch has left the sums in PRODUCTS. */
#define SUMS_GIVEN SPEC(26)

enum Cell { VANILLA, LSTM, GRU, LBR_GRU };
enum Activation { TANH, RELU, LOGISTIC };

/* A backward pass has the gradients of the first five, and of INNER, in their places. */
enum Array {
    OUTPUT,
    FIRST_STATE,
    FIRST_CELL,
    LAST_STATE,
    LAST_CELL,
    EXTRA, /* the peepholes, or the recurrent bias of LBR_GRU */
    ATTENTION,
    STATES, /* before each time */
    INNER,  /* what the second phase multiplies */
    DIFF_GATES,
    DIFF_HIDDEN, /* the gradient of the first phase's sums, if it is not DIFF_GATES */
    GATES,       /* the input's product, then what the backward pass needs of the gates */
    CELLS,       /* before each time; of LBR_GRU, the recurrent part of the candidate */
    PRODUCTS,    /* with the gates in place of times, or in a backward pass the parts of a sum */
    CARRIES,
    DIFF_ATTENTION, /* its terms, unit by unit */
};

#define USERS_ARRAYS STATES
#define ARRAYS (DIFF_ATTENTION + 1)
#define ARRAY_BITS 2
#define ABSENT 3
#define MAX_GATES 4
#define PEEPHOLES 3

#ifdef CPU_SCHEDULE
#define UNITS_AT_ONCE WIDTH
#else
#define UNITS_AT_ONCE 1
#endif

/* Strides. Some arrays have other things than times along that axis. */
typedef struct {
    idx direction, time, row, unit;
} Layout;

/* `depth` counts the loop's words or chunks, and a work-group has a `share` of the `units`. */
typedef struct {
    Layout operand;
    idx depth, units, share;
    int gates;
} Phase;

/* The directions from `first_reversed` on start at the last time. Without a backward pass to come,
 * `slot_mask` has the states take turns in two places. */
typedef struct {
    Layout layouts[ARRAYS];
    Phase first, second;
    Axis unit_parts, row_parts;
    idx first_reversed, steps, rows, row_share, units, slot_mask, lengths_step;
    float alpha;
} Params;

/* What one launch does: the turns from `first` to `end`, of `directions` from `direction` on. */
typedef struct Turns {
    idx first, end, direction, directions;
} Turns;

typedef struct {
    const Params *p;
    global uchar *arrays[ARRAYS];
    const global uchar *operands[2], *weights[2];
    const global int *lengths;
} Task;

/* `lanes` units from `unit` on, of one sequence. */
typedef struct {
    idx direction, step, row, unit;
    int phase, lanes;
} Place;

/* A work-group's own. */
typedef struct {
    idx direction, row, part;
    int rows;
} Share;

INLINE Share share_of_group(const Params *p, Turns turns) {
    idx index = group_index(), part = split_off(&index, p->unit_parts);
    idx row = split_off(&index, p->row_parts) * p->row_share;
    int rows = index < turns.directions ? min(p->rows - row, p->row_share) : 0;
    return (Share){turns.direction + index, row, part, rows};
}

#define OF_PHASE(p, phase, member) pick(phase, (p)->first.member, (p)->second.member)

INLINE idx pick(int phase, idx first, idx second) {
    return phase ? second : first;
}

/* Folds if the launch has only one. */
INLINE int nth_phase(int n) {
    return PHASES == 3 ? n : PHASES >> 1;
}

INLINE bool is_gru(void) {
    return CELL == GRU || CELL == LBR_GRU;
}

INLINE idx time_of(const Task *task, idx direction, idx step) {
    return direction < task->p->first_reversed ? step : task->p->steps - 1 - step;
}

INLINE bool is_step(const Task *task, idx step) {
    return step >= 0 && step < task->p->steps;
}

/* Outside its length a sequence keeps its states, so a reversed one starts at its own end. */
INLINE bool is_active(const Task *task, idx direction, idx step, idx row) {
    if (!is_step(task, step))
        return false;
    return !HAS_LENGTHS ||
           time_of(task, direction, step) < task->lengths[row * task->p->lengths_step];
}

/* The first row of what `phase` multiplies at `step`. */
INLINE const global uchar *operand_of(const Task *task, idx direction, int phase, idx step) {
    const Params *p = task->p;
    idx offset = direction * OF_PHASE(p, phase, operand.direction) +
                 (time_of(task, direction, step) & p->slot_mask) * OF_PHASE(p, phase, operand.time);
    const global uchar *first = task->operands[0], *second = task->operands[1];
    return (phase ? second : first) + (long)offset * size_of(STATE_TYPE);
}

INLINE int type_of_array(int array) {
    if (array < USERS_ARRAYS)
        return ARRAY_TYPES >> array * ARRAY_BITS & ABSENT;
    return array < GATES ? STATE_TYPE : F32;
}

INLINE bool has(int array) {
    return type_of_array(array) != ABSENT;
}

INLINE idx unit_step(const Task *task, int array) {
    return array < USERS_ARRAYS ? task->p->layouts[array].unit : 1;
}

/* The gates of a row follow one another. */
INLINE global uchar *address_in(const Task *task, int array, Place at, idx time, int gate) {
    const Layout *layout = &task->p->layouts[array];
    idx unit = gate * task->p->units + at.unit;
    idx offset = at.direction * layout->direction + time * layout->time + at.row * layout->row +
                 unit * unit_step(task, array);
    return task->arrays[array] + (long)offset * size_of(type_of_array(array));
}

/* Zeros if the array is absent. The plan's own arrays end with room for a whole vector. */
INLINE vec get(const Task *task, int array, Place at, idx time, int gate) {
    int type = type_of_array(array), size = size_of(type);
    if (!has(array))
        return 0.0f;
    const global uchar *address = address_in(task, array, at, time, gate);
    if (UNITS_AT_ONCE == 1)
        return decode(type, read_element(size, address));
    if (array >= USERS_ARRAYS)
        return decode(type, read_run(size, address, WIDTH));
    return decode(type, read_evenly(size, address, unit_step(task, array), at.lanes));
}

INLINE void set(const Task *task, int array, Place at, idx time, int gate, vec values) {
    int type = type_of_array(array), size = size_of(type);
    if (!has(array))
        return;
    global uchar *address = address_in(task, array, at, time, gate);
    if (UNITS_AT_ONCE == 1)
        write_element(size, address, encode(type, values).s0);
    else
        write_evenly(size, address, unit_step(task, array), at.lanes, encode(type, values));
}

INLINE void expect_line(const global uchar *address) {
#ifdef CPU_SCHEDULE
    prefetch_line(address);
#else
    prefetch(address, 1);
#endif
}

INLINE void get_given_sums(const Task *task, Place at, vec sums[MAX_GATES]) {
    UNROLLED(gate, MAX_GATES, OF_PHASE(task->p, at.phase, gates))
        sums[gate] = get(task, PRODUCTS, at, gate, 0);
}

#define RNN_PARAMETERS                                                                             \
    global uchar *output, global uchar *first_state, global uchar *first_cell,                     \
        global uchar *last_state, global uchar *last_cell, global uchar *extra,                    \
        global uchar *attention, global uchar *states, global uchar *inner,                        \
        global uchar *diff_gates, global uchar *diff_hidden, global uchar *gates,                  \
        global uchar *cells, global uchar *products, global uchar *carries,                        \
        global uchar *diff_attention, const global uchar *first_operand,                           \
        const global uchar *second_operand, const global uchar *first_weights,                     \
        const global uchar *second_weights, const global int *lengths

#ifdef CPU_SCHEDULE
#define STAGE_PARAMETER
#define STAGE_ARGUMENT
#else
#define STAGE_PARAMETER , local uchar *shared
#define STAGE_ARGUMENT , shared
#endif

/* The kernel `name`, to follow its attributes. */
#define RNN(name)                                                                                  \
    name(Params p, Turns turns, RNN_PARAMETERS STAGE_PARAMETER) {                                  \
        Task task = {&p,                                                                           \
                     {output, first_state, first_cell, last_state, last_cell, extra, attention,    \
                      states, inner, diff_gates, diff_hidden, gates, cells, products, carries,     \
                      diff_attention},                                                             \
                     {first_operand, second_operand},                                              \
                     {first_weights, second_weights},                                              \
                     lengths};                                                                     \
        recur(&task, turns STAGE_ARGUMENT);                                                        \
    }
