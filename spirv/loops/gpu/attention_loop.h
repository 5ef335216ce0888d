/* Attention on a GPU, in each of its passes. A work-group keeps its own lines in local memory and
 * their sums in registers, while the streamed lines pass through STAGES buffers.
 *
 * Beside what attention_softmax.h lists, a unit defines:
 *
 *   start_unit(unit, memory)                with UNIT_BYTES and EXCHANGE_BYTES of local memory
 *   int own_slot(), int own_sharer()
 *   int4 sum_columns(q, quads)              of a quad of sums, from the launch's first
 *   score(unit, cells, own, streamed)       the products of the lines of two panels
 *   accumulate(unit, sums, quads, cells, streamed, column) */
#pragma once

#include "attention_panel.h"
#include "attention_softmax.h"

/* Floats after each line of sums on its way out. */
#define SUMS_PADDING 8

/* The results' columns from `column` on are this launch's. */
typedef struct {
    Attention attention;
    int column;
} Params;

/* The two panels of own or of streamed lines. Only the latter have planes. */
typedef struct {
    Panel d, e;
    local float *planes;
} Panels;

INLINE Panels panels_at(local uchar *data, int lines, bool has_e) {
    Panel d = panel_at(data, D_WIDTH), e = panel_at(place_in(d, lines, 0), E_WIDTH);
    return (Panels){d, e, (local float *)place_in(e, has_e ? lines : 0, 0)};
}

INLINE Panels stage_at(local uchar *stages, int stage) {
    int bytes = place_in(panel_at(stages, D_WIDTH), STEP, 0) - stages;
    bytes += place_in(panel_at(stages, E_WIDTH), STEP, 0) - stages;
    return panels_at(stages + stage * (bytes + PLANES * STEP * sizeof(float)), STEP, true);
}

/* What it returns goes to end_filling. */
INLINE Note start_filling(const Task *task, const Job *job, Panels stage, int first) {
    Note fetched = 0.0f;
    if (PLANES && get_local_id(0) < STEP)
        fetched = fetch_for_planes(task, job, first + get_local_id(0));
    fill_panel(stage.d, STEP, streamed_lines(task, job, false), first, job->end);
    fill_panel(stage.e, STEP, streamed_lines(task, job, true), first, job->end);
    return fetched;
}

INLINE void end_filling(Panels stage, Note fetched) {
    if (PLANES && get_local_id(0) < STEP)
        put_in_planes(stage.planes + get_local_id(0), fetched);
}

/* For all that the work-group has started to fill. */
INLINE void await_filling(void) {
#ifdef HAS_ASYNC_COPIES
    commit_copies();
    await_copies(0);
#endif
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void take_step(const Task *task, const Job *job, Unit *unit, Own *own, Panels tile,
                      Panels stage, int first, int column, Sums *d_sums, Sums *e_sums) {
    Cells weights, slopes;
    score(unit, &weights, tile.d, stage.d);
    mask_scores(task, job, own, first, stage.planes, &weights);
    if (PASS == FORWARD) {
        float fading[MAX_OWN];
        weigh(task, unit, own, &weights, fading);
        UNROLLED(q, MAX_SUM_QUADS, E_QUADS)
            EACH_OWN(i)
        e_sums->x[i][q] *= fading[i];
    } else {
        weigh_again(task, own, stage.planes, &weights);
    }
    if (E_QUADS)
        accumulate(unit, e_sums, E_QUADS, &weights, stage.e, column);
    if (D_QUADS) {
        score(unit, &slopes, tile.e, stage.e);
        differentiate(own, stage.planes, &weights, &slopes);
        accumulate(unit, d_sums, D_QUADS, &slopes, stage.d, column);
    }
}

/* Through local memory, so that stores are whole. Keys past their end get zeros. */
INLINE void write_out(const Task *task, const Job *job, bool is_e, const Sums *sums, int quads,
                      const float *factors, int column, local float *staged) {
    Lines t = result_lines(task, job, is_e);
    int pitch = quads * QUAD * SHARERS + SUMS_PADDING;
    int width = padded_to(quads * QUAD * SHARERS, LANES);
    _Pragma("nounroll") for (int pass = 0; pass < OWN; pass++) {
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_OWN(i) {
            UNROLLED(q, MAX_SUM_QUADS, i == pass ? quads : 0) {
                float4 x = sums->x[i][q] * (is_e ? factors[i] : task->p->scale);
                UNROLLED(n, QUAD, QUAD)
                    staged[own_slot() * pitch + sum_columns(q, quads)[n]] = x[n];
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        _Pragma("nounroll") for (int n = get_local_id(0); n < SLOTS << CHUNK_BITS(width);
                                 n += ITEMS) {
            int slot = CHUNK_LINE(n, width), across = CHUNK_COLUMN(n, width);
            int line = job->own_first + pass * SLOTS + slot;
            if (across >= min(width, t.width - column) ||
                line >= (OWNS_KEYS ? task->p->keys : job->rows))
                continue;
            const local float4 *from = (const local float4 *)(staged + slot * pitch + across);
            vec x = (vec)(from[0], LANES > 4 ? from[1] : 0.0f);
            store_columns(t, line, column + across, OWNS_KEYS && line >= job->keys ? 0.0f : x);
        }
    }
}

INLINE void attend(const Task *task, int column, local uchar *shared) {
    Job job = job_at(task, get_group_id(0));
    if (PASS == FORWARD)
        keep_part(task->p, &job, STEP);
    Unit unit;
    start_unit(&unit, shared);
    shared += UNIT_BYTES + EXCHANGE_BYTES;
    Panels tile = panels_at(shared, TILE_LINES, D_QUADS);
    local uchar *stages = (local uchar *)tile.planes;
    int own_end = OWNS_KEYS ? job.keys : job.rows;
    if (job.first < job.end) {
        fill_panel(tile.d, TILE_LINES, own_lines(task, &job, false), job.own_first, own_end);
        if (D_QUADS)
            fill_panel(tile.e, TILE_LINES, own_lines(task, &job, true), job.own_first, own_end);
    }
    Own own;
    start_own(task, &job, &own);
    Sums d_sums, e_sums;
    UNROLLED(i, MAX_OWN, MAX_OWN)
        UNROLLED(q, MAX_SUM_QUADS, MAX_SUM_QUADS)
            d_sums.x[i][q] = e_sums.x[i][q] = 0.0f;

    /* The buffer that is filled from line `next` on was used a step before. */
    int filled = 0, lead = (STAGES - 1) * STEP;
    int stop = job.first < job.end ? job.end + lead : 0;
    _Pragma("nounroll") for (int next = job.first; next < stop; next += STEP) {
        int used = filled + 1 == STAGES ? 0 : filled + 1;
        bool is_ready = next - lead >= job.first;
#ifdef HAS_ASYNC_COPIES
        if (STAGES > 1 && next > job.first)
            commit_copies();
        if (STAGES > 1 && is_ready)
            await_copies(STAGES - 2);
#endif
        barrier(CLK_LOCAL_MEM_FENCE);
        Note fetched = 0.0f;
        if (next < job.end)
            fetched = start_filling(task, &job, stage_at(stages, filled), next);
        if (STAGES == 1) {
            end_filling(stage_at(stages, filled), fetched);
            await_filling();
        }
        if (is_ready)
            take_step(task, &job, &unit, &own, tile, stage_at(stages, used), next - lead, column,
                      &d_sums, &e_sums);
        if (STAGES > 1)
            end_filling(stage_at(stages, filled), fetched);
        filled = used;
    }

    float factors[MAX_OWN];
    finish_own(task, &job, &unit, &own, own_sharer() == 0, factors);
    if (D_QUADS)
        write_out(task, &job, false, &d_sums, D_QUADS, factors, column, (local float *)shared);
    if (E_QUADS)
        write_out(task, &job, true, &e_sums, E_QUADS, factors, column, (local float *)shared);
}

#define ATTENTION(name)                                                                            \
    name(Params p, local uint4 *shared, ATTENTION_PARAMETERS) {                                    \
        Task task = ATTENTION_TASK(&p.attention);                                                  \
        attend(&task, p.column, (local uchar *)shared);                                            \
    }
