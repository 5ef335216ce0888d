/* The steps of a recurrent layer on a CPU. A work-item has some sequences of one direction, and
 * some units or all. It takes a panel of units at a time through the products of all their gates.
 * The weights are matmul_pack's panels, with the directions and the gates as its batch. */
#pragma once

#include "units/x86.h"

/* The most sequences of a work-item, in whole strips. */
#define MAX_ROWS 96
/* The most words of a panel that the strips pass over before they go deeper. */
#define BLOCK_WORDS 512

typedef Numbers TileSums[MAX_GATES][MAX_ROWS * MAX_VECTORS];

INLINE bool is_any_active(const Task *task, Place at, int rows) {
    bool found = false;
    for (int row = 0; row < (HAS_LENGTHS ? rows : 1); row++)
        found |= is_active(task, at.direction, operand_step(at.phase, at.step), at.row + row);
    return found;
}

/* Of `count` passes, each prefetches its own parts of what finishing these rows will touch. */
INLINE void expect_rows(const Task *task, Place at, int rows, int pass, int count) {
    for (int part = pass; part < MAX_GATES; part += count) {
        Place next = at;
        _Pragma("nounroll") for (; next.row < at.row + rows; next.row++) {
            UNROLLED(j, MAX_VECTORS, VECTORS) {
                next.unit = at.unit + j * WIDTH;
                expect(task, next, part);
            }
        }
    }
}

/* The panel of the first gate at `at`, for `rows` sequences. That of unit `next` comes after it. */
INLINE void multiply_tile(const Task *task, Place at, int rows, idx next, TileSums sums) {
    const Params *p = task->p;
    int gates = OF_PHASE(p, at.phase, gates);
    idx words = OF_PHASE(p, at.phase, depth), padded = (words + WIDTH - 1) / WIDTH * WIDTH;
    idx per_gate = (OF_PHASE(p, at.phase, units) + PANEL - 1) / PANEL * padded * VECTORS;
    const uvec *weights = (const uvec *)(ulong)(at.phase ? task->weights[1] : task->weights[0]) +
                          at.direction * gates * per_gate;
    const uvec *panel = weights + at.unit / WIDTH * padded;
    idx pitch = OF_PHASE(p, at.phase, operand.row) / PER_WORD;
    const global uchar *operand =
        operand_of(task, at.direction, at.phase, operand_step(at.phase, at.step));
    const uint *src = (const uint *)(ulong)operand + at.row * pitch;

    int blocks = (words + BLOCK_WORDS - 1) / BLOCK_WORDS, strips = (rows + STRIP - 1) / STRIP;
    idx length = ((words + blocks - 1) / blocks + WIDTH - 1) / WIDTH * WIDTH;
    int share = (sizeof(uvec) + strips - 1) / strips, pass = 0;
    for (int gate = 0; gate < gates; gate++, panel += per_gate) {
        for (idx k = 0; k < words; k += length, pass++) {
            idx count = min(length, words - k), part = count * VECTORS * share;
            const uvec *later = k + length < words ? panel + (k + length) * VECTORS
                                : gate + 1 < gates ? panel + per_gate
                                                   : weights + next / WIDTH * padded;
            _Pragma("nounroll") for (int row = 0; row < rows; row += STRIP) {
                Place strip = at;
                strip.row += row;
                if (!is_any_active(task, strip, min(STRIP, rows - row)))
                    continue;
                expect_rows(task, strip, min(STRIP, rows - row), pass, gates * blocks);
                const uint *a = src + row * pitch + k;
                Ahead ahead = {{(const global uchar *)(ulong)a, 0},
                               {(const global uchar *)((ulong)later + row / STRIP * part), share},
                               part / UNROLLED_WORDS};
                multiply_strip(a, pitch, panel + k * VECTORS, count, sums[gate] + row * VECTORS,
                               VECTORS, k == 0, ahead);
            }
        }
    }
}

INLINE void finish_tile(const Task *task, Place at, int rows, idx end, const TileSums tile) {
    idx first = at.unit;
    for (int row = 0; row < rows; row++, at.row++) {
        bool has_sums = is_any_active(task, at, 1);
        _Pragma("nounroll") for (int j = 0; j < VECTORS && first + j * WIDTH < end; j++) {
            at.unit = first + j * WIDTH;
            at.lanes = min(end - at.unit, (idx)WIDTH);
            vec sums[MAX_GATES] = {0.0f, 0.0f, 0.0f, 0.0f};
            if (has_sums && SUMS_GIVEN)
                get_given_sums(task, at, sums);
            UNROLLED(gate, MAX_GATES, has_sums && !SUMS_GIVEN ? MAX_GATES : 0)
                sums[gate] = as_vec(tile[gate][row * VECTORS + j]);
            finish(task, at, gather(task, at), sums);
        }
    }
}

/* Odd steps go through the panels backwards, so each starts with those that are still cached. */
INLINE void run_phase(const Task *task, Share own, int phase, idx step, TileSums sums) {
    idx share = OF_PHASE(task->p, phase, share), first = own.part * share;
    idx end = min(first + share, OF_PHASE(task->p, phase, units));
    idx tiles = (end - first + PANEL - 1) / PANEL, stride = step & 1 ? -PANEL : PANEL;
    Place at = {own.direction, step, own.row, first + (step & 1) * (tiles - 1) * PANEL, phase};
    for (idx n = 0; n < tiles; n++, at.unit += stride) {
        if (!SUMS_GIVEN && is_step(task, operand_step(phase, step)))
            multiply_tile(task, at, own.rows, at.unit + (n + 1 < tiles) * stride, sums);
        finish_tile(task, at, own.rows, end, sums);
    }
}

INLINE void recur(const Task *task, Turns turns) {
    Share own = share_of_group(task->p, turns);
    if (own.rows <= 0)
        return;
    TileSums sums;
    start_unit();
    for (idx turn = turns.first; turn < turns.end; turn++) {
        _Pragma("nounroll") for (int n = 0; n < 1 + (PHASES == 3); n++)
            run_phase(task, own, nth_phase(n), step_of_turn(task, turn), sums);
    }
    stop_unit();
}
