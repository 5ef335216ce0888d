/* The cells' forward steps. Step -1 only takes the initial states in. An LSTM's gates are the
 * input, forget, candidate and output gate; a GRU's the update gate, the reset gate and the
 * candidate. The second phase is an LSTM's projection, or the candidate of GRU. */
#pragma once

#include "rnn.h"

typedef struct {
    vec gates[MAX_GATES], extra[PEEPHOLES], state, cell, attention;
    bool is_active;
} Inputs;

INLINE idx step_of_turn(const Task *task, idx turn) {
    return turn - 1;
}

INLINE idx operand_step(int phase, idx step) {
    return step;
}

INLINE bool makes_state(Place at) {
    return at.phase || !(PROJECTS || CELL == GRU);
}

INLINE bool makes_cell(Place at) {
    return CELL == LSTM && !at.phase;
}

INLINE bool reads_gate(Place at, int gate) {
    if (CELL == GRU)
        return gate == 0 || (gate < 3 && gate == 1 + at.phase);
    return !at.phase && gate < (CELL == LSTM ? 4 : CELL == LBR_GRU ? 3 : 1);
}

INLINE Inputs gather(const Task *task, Place at) {
    idx time = time_of(task, at.direction, at.step), slot = time & task->p->slot_mask;
    Inputs in = {.is_active = is_active(task, at.direction, at.step, at.row)};
    if (at.step < 0) {
        if (makes_state(at))
            in.state = get(task, FIRST_STATE, at, 0, 0);
        if (makes_cell(at))
            in.cell = get(task, FIRST_CELL, at, 0, 0);
        return in;
    }
    UNROLLED(gate, MAX_GATES, reads_gate(at, gate) * MAX_GATES)
        in.gates[gate] = get(task, GATES, at, time, gate);
    UNROLLED(n, PEEPHOLES, makes_cell(at) ? PEEPHOLES : CELL == LBR_GRU)
        in.extra[n] = get(task, EXTRA, at, n, 0);
    if (is_gru() || (HAS_LENGTHS && makes_state(at)))
        in.state = get(task, STATES, at, slot, 0);
    if (makes_cell(at))
        in.cell = get(task, CELLS, at, slot, 0);
    in.attention = get(task, ATTENTION, at, time, 0);
    return in;
}

INLINE void save(const Task *task, Place at, int gate, vec values) {
    /* The second phase of GRU needs the update gate. */
    if (TRAINING || (CELL == GRU && gate == 0))
        set(task, GATES, at, time_of(task, at.direction, at.step), gate, values);
}

/* It saves the slope, which the result of a ReLU with a negative alpha would not tell. */
INLINE vec vanilla(const Task *task, Place at, vec x) {
    float alpha = task->p->alpha;
    if (ACTIVATION == RELU) {
        save(task, at, 0, x > 0.0f ? (vec)1.0f : alpha);
        return x < 0.0f ? (alpha == 0.0f ? (vec)0.0f : x * alpha) : x;
    }
    vec y = ACTIVATION == TANH ? quick_tanh(x) : logistic(x, false);
    save(task, at, 0, ACTIVATION == TANH ? fma(-y, y, (vec)1.0f) : fma(-y, y, y));
    return y;
}

INLINE vec peeping_gate(vec x, vec peephole, vec cell) {
    return logistic(has(EXTRA) ? fma(peephole, cell, x) : x, false);
}

INLINE vec lstm(const Task *task, Place at, Inputs *in, const vec sums[MAX_GATES]) {
    vec input = peeping_gate(in->gates[0] + sums[0], in->extra[0], in->cell);
    vec forget = peeping_gate(in->gates[1] + sums[1], in->extra[1], in->cell);
    vec candidate = quick_tanh(in->gates[2] + sums[2]);
    in->cell = fma(forget, in->cell, input * candidate);
    vec output = peeping_gate(in->gates[3] + sums[3], in->extra[2], in->cell);
    save(task, at, 0, input);
    save(task, at, 1, forget);
    save(task, at, 2, candidate);
    save(task, at, 3, output);
    return output * quick_tanh(in->cell);
}

INLINE vec gru(const Task *task, Place at, const Inputs *in, const vec sums[MAX_GATES]) {
    vec update = in->gates[0], recurrent = sums[0];
    if (!at.phase) {
        update = logistic(in->gates[0] + sums[0], false);
        vec reset = logistic(in->gates[1] + sums[1], false);
        save(task, at, 0, update);
        save(task, at, 1, reset);
        if (CELL == GRU)
            return reset * in->state;
        recurrent = sums[2] + in->extra[0];
        if (TRAINING)
            set(task, CELLS, at, time_of(task, at.direction, at.step), 0, recurrent);
        recurrent *= reset;
    }
    vec candidate = quick_tanh(in->gates[2] + recurrent);
    save(task, at, 2, candidate);
    if (has(ATTENTION))
        update *= 1.0f - in->attention;
    return fma(update, in->state, (1.0f - update) * candidate);
}

INLINE void finish(const Task *task, Place at, Inputs in, const vec sums[MAX_GATES]) {
    const Params *p = task->p;
    vec result = 0.0f;
    if (in.is_active) {
        result = is_gru()          ? gru(task, at, &in, sums)
                 : CELL == VANILLA ? vanilla(task, at, in.gates[0] + sums[0])
                 : at.phase        ? sums[0]
                                   : lstm(task, at, &in, sums);
        in.state = result;
    }
    idx time = time_of(task, at.direction, at.step);
    idx next = time_of(task, at.direction, at.step + 1) & p->slot_mask;
    bool is_last = at.step + 1 == p->steps;
    if (makes_cell(at)) {
        set(task, CELLS, at, next, 0, in.cell);
        if (is_last)
            set(task, LAST_CELL, at, 0, 0, in.cell);
    }
    if (makes_state(at)) {
        set(task, STATES, at, next, 0, in.state);
        if (at.step >= 0)
            set(task, OUTPUT, at, time, 0, result);
        if (is_last)
            set(task, LAST_STATE, at, 0, 0, in.state);
    } else if (at.step >= 0) {
        set(task, INNER, at, time & p->slot_mask, 0, result);
    }
}

INLINE void expect(const Task *task, Place at, int part) {
    idx time = time_of(task, at.direction, at.step);
    if (reads_gate(at, part))
        expect_line(address_in(task, GATES, at, time, part));
    if (part == MAX_GATES - 1 && makes_state(at))
        expect_line(address_in(task, OUTPUT, at, time, 0));
}
