/* The cells' backward steps, from the last to the first. The first phase takes the gradient of a
 * state from that of the next step's sums, and step -1 ends with those of the initial states. The
 * second phase goes back through an LSTM's projection, or through the candidate of GRU. */
#pragma once

#include "rnn.h"

/* The places of CARRIES: the gradients that pass from step to step other than through the
 * weights, and each sequence's sums for the peepholes. */
enum Carry { STATE_CARRY, CELL_CARRY, PEEPHOLE_CARRIES };

/* `before` and `after` are the cell's; of a GRU, its state and what CELLS holds. */
typedef struct {
    vec gates[MAX_GATES], before, after, diff_output, diff_state, diff_cell;
    bool is_active;
} Inputs;

INLINE idx step_of_turn(const Task *task, idx turn) {
    return task->p->steps - 1 - turn;
}

INLINE idx operand_step(int phase, idx step) {
    return phase ? step : step + 1;
}

INLINE bool has_gates(Place at) {
    return at.phase || !PROJECTS;
}

INLINE bool reads_gate(Place at, int gate) {
    if (CELL == GRU)
        return gate < 3 && gate % 2 == at.phase;
    return has_gates(at) && gate < (CELL == LSTM ? 4 : CELL == LBR_GRU ? 3 : 1);
}

INLINE bool carries_state(void) {
    return is_gru() || HAS_LENGTHS;
}

INLINE Inputs gather(const Task *task, Place at) {
    idx time = time_of(task, at.direction, at.step);
    bool is_last = at.step + 1 == task->p->steps, has_cell = CELL == LSTM && has_gates(at);
    Inputs in = {.is_active = is_active(task, at.direction, at.step, at.row)};
    if (is_last && !at.phase)
        in.diff_state = get(task, LAST_STATE, at, 0, 0);
    else if (carries_state() && (CELL == GRU || !at.phase))
        in.diff_state = get(task, CARRIES, at, STATE_CARRY, 0);
    if (has_cell)
        in.diff_cell =
            is_last ? get(task, LAST_CELL, at, 0, 0) : get(task, CARRIES, at, CELL_CARRY, 0);
    if (at.step < 0)
        return in;
    if (!at.phase)
        in.diff_output = get(task, OUTPUT, at, time, 0);
    UNROLLED(gate, MAX_GATES, reads_gate(at, gate) * MAX_GATES)
        in.gates[gate] = get(task, GATES, at, time, gate);
    if (is_gru())
        in.before = get(task, STATES, at, time, 0);
    else if (has_cell)
        in.before = get(task, CELLS, at, time, 0);
    if (has_cell || CELL == LBR_GRU)
        in.after = get(task, CELLS, at, time_of(task, at.direction, at.step + has_cell), 0);
    return in;
}

/* Outside a sequence's length the workspace holds anything, and gradients are 0. */
INLINE void give(const Task *task, int array, Place at, const Inputs *in, int gate, vec values) {
    set(task, array, at, time_of(task, at.direction, at.step), gate,
        zero_unless(in->is_active, values));
}

INLINE vec logistic_slope(vec y) {
    return fma(-y, y, y);
}

INLINE vec tanh_slope(vec y) {
    return fma(-y, y, (vec)1.0f);
}

/* What the gradient of peephole `n`'s gate adds to that of the cell. */
INLINE vec through_peephole(const Task *task, Place at, const Inputs *in, int n, vec diff_gate,
                            vec cell) {
    if (!has(EXTRA))
        return 0.0f;
    bool is_last = at.step + 1 == task->p->steps;
    vec sum = is_last ? 0.0f : get(task, CARRIES, at, PEEPHOLE_CARRIES + n, 0);
    set(task, CARRIES, at, PEEPHOLE_CARRIES + n, 0,
        sum + zero_unless(in->is_active, diff_gate * cell));
    return diff_gate * get(task, EXTRA, at, n, 0);
}

INLINE void lstm(const Task *task, Place at, const Inputs *in, vec diff) {
    vec input = in->gates[0], forget = in->gates[1], candidate = in->gates[2];
    vec output = in->gates[3], squashed = quick_tanh(in->after);
    vec diff_output = diff * squashed * logistic_slope(output);
    vec diff_cell = fma(diff * output, tanh_slope(squashed), in->diff_cell) +
                    through_peephole(task, at, in, 2, diff_output, in->after);
    vec diff_input = diff_cell * candidate * logistic_slope(input);
    vec diff_forget = diff_cell * in->before * logistic_slope(forget);
    vec earlier = diff_cell * forget + through_peephole(task, at, in, 0, diff_input, in->before) +
                  through_peephole(task, at, in, 1, diff_forget, in->before);
    give(task, DIFF_GATES, at, in, 0, diff_input);
    give(task, DIFF_GATES, at, in, 1, diff_forget);
    give(task, DIFF_GATES, at, in, 2, diff_cell * input * tanh_slope(candidate));
    give(task, DIFF_GATES, at, in, 3, diff_output);
    set(task, CARRIES, at, CELL_CARRY, 0, in->is_active ? earlier : in->diff_cell);
}

INLINE void give_to_both(const Task *task, Place at, const Inputs *in, int gate, vec values) {
    give(task, DIFF_GATES, at, in, gate, values);
    give(task, DIFF_HIDDEN, at, in, gate, values);
}

/* Returns what reaches the state before it directly. */
INLINE vec gru(const Task *task, Place at, const Inputs *in, vec diff) {
    vec update = in->gates[0], reset = in->gates[1], candidate = in->gates[2];
    if (at.phase) {
        give_to_both(task, at, in, 1, diff * in->before * logistic_slope(reset));
        return fma(diff, reset, in->diff_state);
    }
    vec share = 1.0f - get(task, ATTENTION, at, time_of(task, at.direction, at.step), 0);
    vec kept = update * share, diff_kept = diff * (in->before - candidate);
    vec diff_candidate = diff * (1.0f - kept) * tanh_slope(candidate);
    if (has(ATTENTION))
        give(task, DIFF_ATTENTION, at, in, 0, -diff_kept * update);
    give_to_both(task, at, in, 0, diff_kept * share * logistic_slope(update));
    give(task, DIFF_GATES, at, in, 2, diff_candidate);
    if (CELL == GRU) {
        give(task, INNER, at, in, 0, diff_candidate);
    } else {
        give_to_both(task, at, in, 1, diff_candidate * in->after * logistic_slope(reset));
        give(task, DIFF_HIDDEN, at, in, 2, diff_candidate * reset);
    }
    return diff * kept;
}

INLINE void finish(const Task *task, Place at, Inputs in, const vec sums[MAX_GATES]) {
    vec diff = SUMS_GIVEN ? sums[0] + sums[1] + sums[2] + sums[3] : sums[0];
    if (!at.phase)
        diff += in.diff_state + zero_unless(in.is_active, in.diff_output);
    if (at.step < 0) {
        if (!at.phase)
            set(task, FIRST_STATE, at, 0, 0, diff);
        if (CELL == LSTM && has_gates(at))
            set(task, FIRST_CELL, at, 0, 0, in.diff_cell);
        return;
    }
    vec direct = 0.0f;
    if (is_gru())
        direct = gru(task, at, &in, diff);
    else if (CELL == VANILLA)
        give(task, DIFF_GATES, at, &in, 0, diff * in.gates[0]);
    else if (has_gates(at))
        lstm(task, at, &in, diff);
    else
        give(task, INNER, at, &in, 0, diff);
    if (carries_state() && (!at.phase || (CELL == GRU && in.is_active)))
        set(task, CARRIES, at, STATE_CARRY, 0, in.is_active ? direct : diff);
}

INLINE void expect(const Task *task, Place at, int part) {
    idx time = time_of(task, at.direction, at.step);
    if (reads_gate(at, part)) {
        expect_line(address_in(task, GATES, at, time, part));
        expect_line(address_in(task, DIFF_GATES, at, time, part));
    }
    if (part == 0 && !at.phase)
        expect_line(address_in(task, OUTPUT, at, time, 0));
    if (part == MAX_GATES - 1 && is_gru())
        expect_line(address_in(task, STATES, at, time, 0));
    else if (part == MAX_GATES - 1 && CELL == LSTM)
        expect_line(address_in(task, CELLS, at, time, 0));
}
