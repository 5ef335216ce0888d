/* What a GPU does to attention's cells between its products. A unit comes first, and defines:
 *
 *   Unit
 *   int own_line(i)                         within the tile
 *   int4 cell_lines(q)                      the streamed lines of a quad, within the step
 *   float4 cell_values(values, q)           theirs, from an array in local memory
 *   void share(unit, values, adds)          one for each own line becomes the sum or the largest
 *                                           of all its sharers' */
#pragma once

#include "attention_cells.h"

/* What a step needs to know of each streamed line stands in planes of local memory: the members of
 * a row's Note, or a key's bias. */
#define PLANES (OWNS_KEYS ? 3 : HAS(KEY_MASK))

/* Of a work-item's own lines. In a backward pass, a row has its Note here. */
typedef struct {
    float top[MAX_OWN], total[MAX_OWN], delta[MAX_OWN], bias[MAX_OWN];
} Own;

INLINE float4 exp2_of_quad(float4 x) {
#ifdef __NVPTX__
    return native_exp2(x);
#else
    return exp2(x);
#endif
}

INLINE void start_own(const Task *task, const Job *job, Own *own) {
    EACH_OWN(i) {
        int line = job->own_first + own_line(i);
        Note note = PASS == QUERIES ? note_of(task, job, line) : (Note)(LOWEST_TOP, 0, 0, 0);
        own->top[i] = note.x;
        own->total[i] = note.y;
        own->delta[i] = note.z;
        own->bias[i] = 0.0f;
        if (OWNS_KEYS && HAS(KEY_MASK) && job->first < job->end)
            own->bias[i] = biases_of(read_mask(task, job, 0, line)).s0;
    }
}

/* Nothing is computed from what this loads until put_in_planes, so nothing waits for it. */
INLINE Note fetch_for_planes(const Task *task, const Job *job, int line) {
    return OWNS_KEYS ? note_of(task, job, line) : as_float(read_mask(task, job, 0, line));
}

INLINE void put_in_planes(local float *place, Note fetched) {
    place[0] = OWNS_KEYS ? fetched.x : biases_of(as_uint(fetched.x)).s0;
    if (OWNS_KEYS) {
        place[STEP] = fetched.y;
        place[2 * STEP] = fetched.z;
    }
}

/* Cells past the end of the streamed lines repeat the last. A step that `is_inside` has none, and
 * has contiguous keys, so that its loads need no addresses of their own. */
INLINE void add_full_mask(const Task *task, const Job *job, int first, bool is_inside,
                          Cells *scores) {
    Lines mask = mask_lines(task, job);
    int size = size_of(MASK_TYPE), start = cell_lines(0).s0;
    int last = (OWNS_KEYS ? job->rows : job->keys) - 1;
    EACH_OWN(i) {
        int line = min(job->own_first + own_line(i), (OWNS_KEYS ? job->keys : job->rows) - 1);
        mask.data = mask_lines(task, job).data;
        mask.data = OWNS_KEYS ? address_in(mask, 0, line) : address_in(mask, line, 0);
        const global uchar *own_start = mask.data + (long)(first + start) * size;
        UNROLLED(q, MAX_QUADS, QUADS) {
            int4 near = cell_lines(q) - start, others = min(first + cell_lines(q), last);
            uvec bits = 0;
            UNROLLED(n, QUAD, QUAD) {
                const global uchar *address = is_inside   ? own_start + near[n] * size
                                              : OWNS_KEYS ? address_in(mask, others[n], 0)
                                                          : address_in(mask, 0, others[n]);
                bits[n] = read_element(size, address);
            }
            scores->x[i][q] = fma(scores->x[i][q], (float4)task->p->scale, biases_of(bits).lo);
        }
    }
}

/* Applies the scale if that comes first, the mask, causality and the end of the keys. The step's
 * lines start at `first`. */
INLINE void mask_scores(const Task *task, const Job *job, const Own *own, int first,
                        const local float *planes, Cells *scores) {
    const Attention *p = task->p;
    if (HAS(FULL_MASK) && HAS(WHOLE_MASK) && !OWNS_KEYS && first + STEP <= job->keys) {
        add_full_mask(task, job, first, true, scores);
    } else if (HAS(FULL_MASK)) {
        add_full_mask(task, job, first, false, scores);
    } else if (HAS(SCALES_FIRST)) {
        UNROLLED(q, MAX_QUADS, QUADS) {
            float4 biases = HAS(KEY_MASK) && !OWNS_KEYS ? cell_values(planes, q) : 0.0f;
            EACH_OWN(i)
            scores->x[i][q] =
                fma(scores->x[i][q], (float4)p->scale, OWNS_KEYS ? own->bias[i] : biases);
        }
    }
    bool is_edge = OWNS_KEYS ? first < first_row_of(p, job, job->own_first + p->tile_lines - 1)
                             : first + STEP > end_of_keys(p, job, job->own_first);
    if (!RARELY(is_edge))
        return;
    EACH_OWN(i) {
        int line = job->own_first + own_line(i), start = cell_lines(0).s0;
        int edge = OWNS_KEYS ? first_row_of(p, job, line) : end_of_keys(p, job, line);
        edge -= first + start;
        UNROLLED(q, MAX_QUADS, QUADS) {
            int4 is_before = cell_lines(q) - start < edge;
            if (OWNS_KEYS)
                scores->x[i][q] = is_before ? -INFINITY : scores->x[i][q];
            else
                scores->x[i][q] = is_before ? scores->x[i][q] : -INFINITY;
        }
    }
}

/* Turns scores into weights. The sums so far must be multiplied by `fading`. Each sharer keeps its
 * own part of a total. */
INLINE void weigh(const Task *task, Unit *unit, Own *own, Cells *cells, float *fading) {
    float top[MAX_OWN], to_log2 = task->p->to_log2;
    EACH_OWN(i) {
        float2 tops = own->top[i];
        UNROLLED(q, MAX_QUADS, QUADS)
            tops = fmax(tops, fmax(cells->x[i][q].lo, cells->x[i][q].hi));
        top[i] = fmax(tops.x, tops.y);
    }
    share(unit, top, false);
    EACH_OWN(i) {
        fading[i] = exp2_of_quad((own->top[i] - top[i]) * to_log2).s0;
        own->top[i] = top[i];
        float2 totals = (float2)(own->total[i] * fading[i], 0.0f);
        UNROLLED(q, MAX_QUADS, QUADS) {
            cells->x[i][q] = exp2_of_quad((cells->x[i][q] - top[i]) * to_log2);
            totals += cells->x[i][q].lo + cells->x[i][q].hi;
        }
        own->total[i] = totals.x + totals.y;
    }
}

/* Turns scores into the weights that the forward pass ended with. */
INLINE void weigh_again(const Task *task, const Own *own, const local float *planes, Cells *cells) {
    UNROLLED(q, MAX_QUADS, QUADS) {
        float4 tops = 0.0f, logarithms = 0.0f;
        if (OWNS_KEYS)
            tops = cell_values(planes, q), logarithms = cell_values(planes + STEP, q);
        EACH_OWN(i) {
            float4 x = cells->x[i][q] - (OWNS_KEYS ? tops : own->top[i]);
            x = fma(x, (float4)task->p->to_log2, OWNS_KEYS ? logarithms : own->total[i]);
            cells->x[i][q] = exp2_of_quad(x);
        }
    }
}

/* From the gradients of the weights to those of the scores, but for the scale. */
INLINE void differentiate(const Own *own, const local float *planes, const Cells *weights,
                          Cells *slopes) {
    UNROLLED(q, MAX_QUADS, QUADS) {
        float4 deltas = OWNS_KEYS ? cell_values(planes + 2 * STEP, q) : 0.0f;
        EACH_OWN(i)
        slopes->x[i][q] =
            weights->x[i][q] * (slopes->x[i][q] - (OWNS_KEYS ? deltas : own->delta[i]));
    }
}

/* Ends a pass, and gives what each own line of result_e is multiplied by. The `leader` is one of a
 * line's sharers. */
INLINE void finish_own(const Task *task, const Job *job, Unit *unit, Own *own, bool is_leader,
                       float *factors) {
    if (PASS == FORWARD)
        share(unit, own->total, true);
    EACH_OWN(i) {
        factors[i] = PASS == FORWARD && own->total[i] != 0.0f ? 1.0f / own->total[i] : 1.0f;
        if (PASS == FORWARD && is_leader)
            keep_totals(task, job, job->own_first + own_line(i), own->top[i], own->total[i]);
    }
}
