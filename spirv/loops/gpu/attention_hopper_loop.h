/* Attention on Hopper, in each of its passes. Each of TEAMS teams owns a block of 64 lines, and all
 * take the streamed lines from two rings of STAGES buffers, one for each width.
 *
 * No warp is set aside for the copies, since it would cost the others a third of their registers.
 * The last team, which tends to be the last to leave a buffer, has it filled again. */
#pragma once

#define OWN 2
#define MAX_OWN 2
#define MAX_QUADS 8

#include "units/attention_warp.h"
#ifdef __NVPTX__
#include "arch/sm90/banks.h"
#else
#include "arch/emulated/sm90.h"
#endif

#define TEAMS SPEC(1)
/* Set if a team weighs one step's scores while the step before is added to its sums. */
#define OVERLAPS SPEC(3)
/* Set if such teams start their products in turn, so that one weighs while another multiplies. */
#define TAKES_TURNS SPEC(13)

#define MAX_TEAMS 4
#define MAX_STAGES 8
#define WARPS_IN_TEAM (TEAM_SIZE / WARP)
#define WARP_LINES 16
/* A panel is boxes of so many columns, one after another. */
#define BOX_COLUMNS 64
#define LINE_BYTES (2 * BOX_COLUMNS)
#define MAX_BOXES (MAX_WIDTH / BOX_COLUMNS)
#define BOXES(is_e) ((((is_e) ? E_WIDTH : D_WIDTH) + BOX_COLUMNS - 1) / BOX_COLUMNS)
#define QUADS_OF(is_e) ((is_e) ? E_QUADS : D_QUADS)
/* A team's results leave through its own panels. The forward pass has one for both widths. */
#define OWN_BOXES (PASS == FORWARD ? max(BOXES(false), BOXES(true)) : BOXES(false) + BOXES(true))
#define BARRIERS_BYTES 1024

enum Bank { D_SUMS, E_SUMS, SCORES, SLOPES };
/* The work-group's barriers, one of each kind for each team. */
enum Meeting { TURN_MEETING = 1, END_MEETING = TURN_MEETING + MAX_TEAMS };

/* The maps' third axes stand for batch and head, and the Steps of Attention lead along them. */
typedef struct {
    Attention attention;
} Params;

typedef struct {
    Map own[2], streamed[2], results[2];
} Maps;

typedef struct {
    Banks banks;
    Team team;
} Unit;

INLINE int own_line(int i) {
    return team_number() * WARP_LINES + team_lane() / SHARERS + 8 * i;
}

INLINE void share(Unit *unit, float *values, bool adds) {
    share_in_warp(unit->team, values, adds);
}

#include "attention_softmax.h"

/* What a warp works with. It has `planes` of its own, and so needs no other warp to fill them. */
typedef struct {
    const Task *task;
    const Maps *maps;
    Job job;
    int steps, warp, team;
    local uchar *own;
    LocalAddress barriers, rings;
    local float *planes;
} Work;

/* Step `number` of a job, and its place in the rings. */
typedef struct {
    int number, stage;
    uint parity;
} Step;

INLINE Step after(Step step) {
    bool wraps = step.stage + 1 == STAGES;
    return (Step){step.number + 1, wraps ? 0 : step.stage + 1, step.parity ^ wraps};
}

/* The job as it stands for a step, whose lines start at its `first`. One that owns keys takes each
 * run of rows from all heads of its group in turn. */
INLINE Job job_for(const Work *w, int number) {
    Job job = w->job;
    idx run = number;
    if (OWNS_KEYS)
        job.head += split_off(&run, w->task->p->group);
    job.first += run * STEP;
    return job;
}

INLINE LocalAddress barrier_of(const Work *w, bool is_e, bool is_empty, int stage) {
    return w->barriers + (MAX_TEAMS + (2 * is_e + is_empty) * MAX_STAGES + stage) * BARRIER_BYTES;
}

INLINE LocalAddress buffer_of(const Work *w, bool is_e, int stage) {
    int boxes = stage * (BOXES(false) + BOXES(true)) + (is_e ? BOXES(false) : 0);
    return w->rings + boxes * STEP * LINE_BYTES;
}

INLINE local uchar *own_panel(const Work *w, bool is_e) {
    return w->own + (is_e && PASS != FORWARD ? BOXES(false) : 0) * BLOCK_ROWS * LINE_BYTES;
}

INLINE int matrix_of(const Job *job, const Steps *steps, bool are_rows) {
    return job->batch * (int)steps->batch +
           (are_rows ? job->head : job->key_head) * (int)steps->head;
}

INLINE void load_panel(Map map, int boxes, int line, int lines, int matrix, LocalAddress to,
                       LocalAddress barrier) {
    UNROLLED(n, MAX_BOXES, boxes)
        load_box(tiled_box(map, n * BOX_COLUMNS, line, matrix), to + n * lines * LINE_BYTES,
                 barrier, false);
}

INLINE void load_own(const Work *w) {
    const Attention *p = w->task->p;
    LocalAddress barrier = w->barriers + w->team * BARRIER_BYTES;
    arrive_expecting(barrier,
                     (BOXES(false) + (D_QUADS ? BOXES(true) : 0)) * BLOCK_ROWS * LINE_BYTES);
    UNROLLED(is_e, 2, D_QUADS ? 2 : 1)
        load_panel(w->maps->own[is_e], BOXES(is_e), w->job.own_first + w->team * BLOCK_ROWS,
                   BLOCK_ROWS, matrix_of(&w->job, is_e ? &p->own_e : &p->own_d, !OWNS_KEYS),
                   address_of_local(own_panel(w, is_e)), barrier);
}

INLINE void load_step(const Work *w, bool is_e, int number, int stage) {
    const Attention *p = w->task->p;
    Job job = job_for(w, number);
    LocalAddress full = barrier_of(w, is_e, false, stage);
    arrive_expecting(full, BOXES(is_e) * STEP * LINE_BYTES);
    load_panel(w->maps->streamed[is_e], BOXES(is_e), job.first, STEP,
               matrix_of(&job, is_e ? &p->streamed_e : &p->streamed_d, OWNS_KEYS),
               buffer_of(w, is_e, stage), full);
}

/* Two warps of the last team have a ring each. */
INLINE bool fills(const Work *w, bool is_e) {
    return w->warp == TEAMS * WARPS_IN_TEAM - 1 - is_e;
}

/* A ring whose lines go into no sums is done with after the scores. */
INLINE bool is_done_with(bool is_e, bool after_sums) {
    return (QUADS_OF(is_e) != 0) == after_sums;
}

INLINE void release(const Work *w, Step step, bool after_sums) {
    UNROLLED(is_e, 2, 2) {
        if (is_done_with(is_e, after_sums) && team_lane() == 0)
            arrive(barrier_of(w, is_e, true, step.stage));
    }
}

INLINE void refill(const Work *w, Step step, bool after_sums) {
    if (!is_done_with(false, after_sums) && !is_done_with(true, after_sums))
        return;
    meet_warp();
    UNROLLED(is_e, 2, 2) {
        bool is_due = is_done_with(is_e, after_sums) && step.number + STAGES < w->steps;
        if (is_due && fills(w, is_e)) {
            await_phase(barrier_of(w, is_e, true, step.stage), step.parity);
            if (is_elected())
                load_step(w, is_e, step.number + STAGES, step.stage);
        }
    }
    meet_warp();
}

INLINE void await_step(const Work *w, bool is_e, Step step) {
    await_phase(barrier_of(w, is_e, false, step.stage), step.parity);
}

/* The scores, and then in a commit of its own the gradients of the weights if they are needed. */
INLINE void start_scores(const Work *w, Unit *unit, Step step) {
    UNROLLED(is_e, 2, D_QUADS ? 2 : 1) {
        UNROLLED(q, MAX_QUADS, QUADS)
            UNROLLED(n, 2 * QUAD, 2 * QUAD)
                forget_sum(&unit->banks, SCORES + is_e, 2 * QUAD * q + n);
    }
    UNROLLED(is_e, 2, D_QUADS ? 2 : 1) {
        await_step(w, is_e, step);
        ulong a = describe_rows(address_of_local(own_panel(w, is_e)), LINE_BYTES, 0);
        ulong b = describe_rows(buffer_of(w, is_e, step.stage), LINE_BYTES, 0);
        begin_multiplying();
        UNROLLED(k, MAX_WIDTH / FRAGMENT, ((is_e ? E_WIDTH : D_WIDTH) + FRAGMENT - 1) / FRAGMENT) {
            int box = k * FRAGMENT / BOX_COLUMNS, within = k * INSTRUCTION_BYTES % LINE_BYTES;
            multiply_lines(&unit->banks, SCORES + is_e, STEP, HALF_TYPE,
                           a + (box * BLOCK_ROWS * LINE_BYTES + within) / 16,
                           b + (box * STEP * LINE_BYTES + within) / 16, k > 0);
        }
        commit_multiplying();
    }
}

/* Each width has a bank of factors. */
INLINE void start_sums(const Work *w, Unit *unit, Step step) {
    if (!D_QUADS)
        await_step(w, true, step);
    begin_multiplying();
    UNROLLED(is_e, 2, 2) {
        ulong b = describe_rows(buffer_of(w, is_e, step.stage), LINE_BYTES, STEP * LINE_BYTES);
        UNROLLED(k, MAX_QUADS, QUADS_OF(is_e) ? QUADS : 0)
            multiply_chained(&unit->banks, D_SUMS + is_e, BOXES(is_e), HALF_TYPE, is_e, k,
                             b + k * FRAGMENT * LINE_BYTES / 16);
    }
    commit_multiplying();
}

/* The number in a bank of lane `n` of quad `q` of own line `i`. */
#define SUM_NUMBER(i, q, n) (8 * (q) + 2 * (i) + (n) / 2 * 4 + (n) % 2)

INLINE float4 read_quad(Unit *unit, int bank, int i, int q) {
    float4 x;
    UNROLLED(n, QUAD, QUAD)
        x[n] = read_sum(&unit->banks, bank, SUM_NUMBER(i, q, n));
    return x;
}

INLINE void read_cells(Unit *unit, int bank, Cells *cells) {
    EACH_CELL(i, q)
    cells->x[i][q] = read_quad(unit, bank, i, q);
}

/* What a warp has loaded for the planes of its next step. */
typedef struct {
    Note lines[MAX_QUADS * FRAGMENT / WARP];
} Fetched;

#define EACH_FETCHED(n) UNROLLED(n, MAX_QUADS * FRAGMENT / WARP, PLANES ? STEP / WARP : 0)

INLINE void fetch_step(const Work *w, int number, Fetched *fetched) {
    Job job = job_for(w, number);
    EACH_FETCHED(n)
    fetched->lines[n] = fetch_for_planes(w->task, &job, job.first + n * WARP + team_lane());
}

/* From a step's scores, which are under way before `pending` other commits, to the factors of its
 * sums: cells[true] has the weights, and cells[false] the gradients of the scores. */
INLINE void find_factors(const Work *w, Unit *unit, Own *own, Step step, int pending,
                         Fetched *fetched, Cells *cells, float *fading) {
    if (PLANES) {
        meet_warp();
        EACH_FETCHED(n)
        put_in_planes(w->planes + n * WARP + team_lane(), fetched->lines[n]);
        meet_warp();
        fetch_step(w, step.number + 1, fetched);
    }
    Job job = job_for(w, step.number);
    await_products(pending + (D_QUADS != 0));
    if (!D_QUADS)
        release(w, step, false);
    read_cells(unit, SCORES, &cells[true]);
    mask_scores(w->task, &job, own, job.first, w->planes, &cells[true]);
    if (PASS == FORWARD)
        weigh(w->task, unit, own, &cells[true], fading);
    else
        weigh_again(w->task, own, w->planes, &cells[true]);
    EACH_CELL(i, q)
    UNROLLED(n, QUAD, QUAD)
        settle(cells[true].x[i][q][n]);
    if (D_QUADS) {
        await_products(pending);
        release(w, step, false);
        read_cells(unit, SLOPES, &cells[false]);
        differentiate(own, w->planes, &cells[true], &cells[false]);
        EACH_CELL(i, q)
        UNROLLED(n, QUAD, QUAD)
            settle(cells[false].x[i][q][n]);
    }
    refill(w, step, false);
}

/* No product may be under way. */
INLINE void put_factors(Unit *unit, const Cells *cells, const float *fading) {
    UNROLLED(is_e, 2, 2) {
        UNROLLED(q, MAX_QUADS, QUADS_OF(is_e) ? QUADS : 0) {
            uint4 words = round_fragment(cells[is_e].x[0][q], cells[is_e].x[1][q]);
            UNROLLED(n, 4, 4)
                write_factor(&unit->banks, is_e, 4 * q + n, words[n]);
        }
    }
    UNROLLED(q, MAX_SUM_QUADS, PASS == FORWARD ? E_QUADS : 0)
        UNROLLED(n, 2 * QUAD, 2 * QUAD)
            scale_sum(&unit->banks, E_SUMS, 2 * QUAD * q + n, fading[n / 2 % 2]);
}

INLINE void end_sums(const Work *w, Step step) {
    await_products(0);
    release(w, step, true);
}

INLINE void take_steps(const Work *w, Unit *unit, Own *own) {
    Cells cells[2];
    float fading[MAX_OWN];
    Fetched fetched;
    Step step = {0, 0, 0};
    fetch_step(w, 0, &fetched);
    if (!OVERLAPS) {
        _Pragma("nounroll") for (; step.number < w->steps; step = after(step)) {
            start_scores(w, unit, step);
            find_factors(w, unit, own, step, 0, &fetched, cells, fading);
            put_factors(unit, cells, fading);
            start_sums(w, unit, step);
            end_sums(w, step);
            refill(w, step, true);
        }
        return;
    }
    start_scores(w, unit, step);
    find_factors(w, unit, own, step, 0, &fetched, cells, fading);
    put_factors(unit, cells, fading);
    _Pragma("nounroll") for (Step next = after(step); next.number < w->steps;
                             step = next, next = after(next)) {
        bool is_last = w->team == TEAMS - 1;
        if (TAKES_TURNS && (w->team > 0 || step.number > 0))
            meet(TURN_MEETING + w->team, 2 * TEAM_SIZE);
        start_scores(w, unit, next);
        start_sums(w, unit, step);
        if (TAKES_TURNS && (!is_last || next.number + 1 < w->steps))
            pass_by(TURN_MEETING + (is_last ? 0 : w->team + 1), 2 * TEAM_SIZE);
        find_factors(w, unit, own, next, 1, &fetched, cells, fading);
        end_sums(w, step);
        put_factors(unit, cells, fading);
        refill(w, step, true);
    }
    start_sums(w, unit, step);
    await_products(0);
}

/* Each warp has its lines of a result copied out of its lines of the own panel. */
INLINE void write_out(const Work *w, Unit *unit, bool is_e, const float *factors) {
    const Attention *p = w->task->p;
    local uchar *panel = own_panel(w, is_e) + w->warp % WARPS_IN_TEAM * WARP_LINES * LINE_BYTES;
    UNROLLED(q, MAX_SUM_QUADS, QUADS_OF(is_e)) {
        local uchar *box = panel + q * FRAGMENT / BOX_COLUMNS * BLOCK_ROWS * LINE_BYTES;
        EACH_OWN(i) {
            float4 x = read_quad(unit, D_SUMS + is_e, i, q) * (is_e ? factors[i] : p->scale);
            uint2 pairs = round_quad(x);
            UNROLLED(n, 2, 2) {
                uint offset = (team_lane() / SHARERS + 8 * i) * LINE_BYTES +
                              2 * (cell_lines(q)[2 * n] % BOX_COLUMNS);
                *(local uint *)(box + swizzled(offset, LINE_BYTES)) = pairs[n];
            }
        }
    }
    publish_stores();
    meet_warp();
    int line = w->job.own_first + w->warp * WARP_LINES;
    int matrix = matrix_of(&w->job, is_e ? &p->result_e : &p->result_d, !OWNS_KEYS);
    if (line < (OWNS_KEYS ? p->keys : p->queries) && is_elected()) {
        UNROLLED(n, MAX_BOXES, BOXES(is_e))
            store_box(tiled_box(w->maps->results[is_e], n * BOX_COLUMNS, line, matrix),
                      address_of_local(panel + n * BLOCK_ROWS * LINE_BYTES));
    }
}

INLINE void attend(const Task *task, const Maps *maps, local uchar *shared) {
    Unit unit;
    unit.team = join_team(shared);
    shared = start_banks(&unit.banks, shared);
    Work w = {task, maps, job_at(task, get_group_id(0))};
    w.steps = max(w.job.end - w.job.first + STEP - 1, 0) >> log2_of(STEP);
    w.steps *= OWNS_KEYS ? task->p->group.extent : 1;
    w.warp = uniform_warp();
    w.team = w.warp / WARPS_IN_TEAM;
    w.barriers = address_of_local(shared);
    shared += BARRIERS_BYTES;
    w.own = shared + w.team * OWN_BOXES * BLOCK_ROWS * LINE_BYTES;
    shared += TEAMS * OWN_BOXES * BLOCK_ROWS * LINE_BYTES;
    w.rings = address_of_local(shared);
    shared += STAGES * (BOXES(false) + BOXES(true)) * STEP * LINE_BYTES;
    w.planes = (local float *)shared + w.warp * PLANES * STEP;

    if (w.warp == 0 && is_elected()) {
        UNROLLED(team, MAX_TEAMS, TEAMS)
            start_barrier(w.barriers + team * BARRIER_BYTES, 1);
        UNROLLED(stage, MAX_STAGES, STAGES) {
            UNROLLED(is_e, 2, 2) {
                start_barrier(barrier_of(&w, is_e, false, stage), 1);
                start_barrier(barrier_of(&w, is_e, true, stage), TEAMS * WARPS_IN_TEAM);
            }
        }
        publish_barriers();
    }
    if (w.warp == 1 && is_elected()) {
        prefetch_map(maps->own[false]);
        prefetch_map(maps->streamed[false]);
        prefetch_map(maps->streamed[true]);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    await_previous_launch();
    if (w.warp % WARPS_IN_TEAM == 0 && is_elected())
        load_own(&w);
    UNROLLED(is_e, 2, 2) {
        if (fills(&w, is_e) && is_elected()) {
            _Pragma("nounroll") for (int n = 0; n < min(STAGES, w.steps); n++)
                load_step(&w, is_e, n, n);
        }
    }
    meet_warp();

    Own own;
    start_own(task, &w.job, &own);
    UNROLLED(is_e, 2, 2)
        UNROLLED(q, MAX_SUM_QUADS, QUADS_OF(is_e))
            UNROLLED(n, 2 * QUAD, 2 * QUAD)
                write_sum(&unit.banks, D_SUMS + is_e, 2 * QUAD * q + n, 0.0f);
    await_phase(w.barriers + w.team * BARRIER_BYTES, 0);
    if (w.steps > 0)
        take_steps(&w, &unit, &own);

    float factors[MAX_OWN];
    finish_own(task, &w.job, &unit, &own, own_sharer() == 0, factors);
    meet(END_MEETING + w.team, TEAM_SIZE);
    UNROLLED(is_e, 2, 2) {
        if (QUADS_OF(is_e))
            write_out(&w, &unit, is_e, factors);
    }
    /* Local memory must outlast the copies that read it. */
    await_boxes(0);
}
