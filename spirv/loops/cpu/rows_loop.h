/* A work-item takes a band of turns, which are rows or vectors of rows, several together. A chunk's
 * second look finds it in the first cache, and the rewriting finds the row in a later one. */
#pragma once

#include "masked_load.h"
#include "writer.h"

/* Set when each run of a row is one column: its elements share their j and their column sums. */
#define PLANAR SPEC(3)
/* The vectors of a row of one run, if they are so few that its loops should be straight code. */
#define FEW_STEPS SPEC(4)
#define MOST_FEW_STEPS 8
#define STEPS(shape) (FEW_STEPS ? FEW_STEPS : (shape)->steps)
/* Vectors of rows take a few steps of all turns at a time, which reads memory in longer pieces. */
#define STEPS_AT_ONCE 8
/* Set when no row has more than MAX_CACHED vectors. */
#define SHORT_ROWS SPEC(5)
#define MAX_CACHED 256
#define CHUNK_STEPS (USES_CACHE ? MAX_CACHED : 128)

#ifdef CACHES_VALUES
#define USES_CACHE (CACHES_VALUES && SHORT_ROWS)
#else
#define USES_CACHE false
#define cache_value(acc, values) 0.0f
#define emit_cached(row, cached) ((Output){0.0f})
#endif

#define ROWS_MEMORY
#define FOR_EACH_ROW(task, job) for_each_row(task, job)

/* Up to WIDTH evenly spaced turns, which hold so many `rows` from k on. */
typedef struct {
    Job job;
    idx k, base;
    idx first, end; /* of the steps */
    int count, rows;
    vec *cached;
} Cursor;

#define TURN_ROWS (ALONG_ROWS ? 1 : LANES)
#define EACH_TURN(n, at) for (int n = 0; n < (at).count; n++)

INLINE Cursor only_turn(Cursor at, int n) {
    idx moved = n * TURN_ROWS, step = at.job.shape->kept.step;
    if (!ALONG_ROWS && access_of(SRC0) <= STREAMED)
        step = 1;
    at.k += moved, at.base += moved * step;
    at.count = 1;
    at.rows = ALONG_ROWS || !RAGGED ? TURN_ROWS : min(at.rows - (int)moved, LANES);
    at.cached += n * STEPS(at.job.shape);
    return at;
}

/* The steps from `first` on that lie in one run of a row, up to `end`. The last one is `ragged` if
 * it has fewer lanes. */
typedef struct {
    idx first, end, j, offset;
    int ragged;
} Run;

#define HAS_RUNS (ALONG_ROWS && terms_of(REDUCED))

INLINE Run find_run(const Rows *shape, idx first, idx end) {
    idx run = first, slot = HAS_RUNS ? split_off(&run, shape->slots) : 0;
    idx run_end = HAS_RUNS ? first - slot + shape->slots.extent : STEPS(shape);
    idx j = HAS_RUNS ? run * shape->stretch + slot * LANES : first * LANES;
    idx offset = PLANAR ? j : locate(REDUCED, &shape->reduced, j);
    return (Run){first, min(end, run_end), PLANAR ? run : j, offset,
                 ALONG_ROWS && RAGGED && end >= run_end};
}

INLINE Place find_place(Cursor turn, Run run, idx step) {
    if (!ALONG_ROWS)
        return (Place){turn.k, step, turn.base + locate(REDUCED, &turn.job.shape->reduced, step),
                       turn.rows, -1};
    idx within = (step - run.first) * LANES;
    return (Place){turn.k, PLANAR ? run.j : run.j + within, turn.base + run.offset + within, LANES,
                   -1};
}

INLINE Place find_last_place(Cursor turn, Run run) {
    Place place = find_place(turn, run, run.end - 1);
    place.lanes = (HAS_RUNS ? turn.job.shape->stretch : turn.job.shape->length) & (LANES - 1);
    place.valid = LANE_IDS < place.lanes;
    return place;
}

/* Runs BODY for each `step` of a turn from `from` up to `to`, and its `place`. Each `run` ends with
 * AFTER. */
#define FOR_STEPS(turn, from, to, BODY, AFTER)                                                     \
    for (idx next = (from);;) {                                                                    \
        Run run = find_run((turn).job.shape, next, to);                                            \
        UNROLLED(step, MOST_FEW_STEPS, FEW_STEPS ? FEW_STEPS - RAGGED : 0) {                       \
            Place place = find_place(turn, run, step);                                             \
            BODY;                                                                                  \
        }                                                                                          \
        for (idx step = run.first; !FEW_STEPS && step < run.end - run.ragged; step++) {            \
            Place place = find_place(turn, run, step);                                             \
            BODY;                                                                                  \
        }                                                                                          \
        if (run.ragged) {                                                                          \
            idx step __attribute__((unused)) = run.end - 1;                                        \
            Place place = find_last_place(turn, run);                                              \
            BODY;                                                                                  \
        }                                                                                          \
        AFTER;                                                                                     \
        next = run.end;                                                                            \
        if (!HAS_RUNS || next == (to))                                                             \
            break;                                                                                 \
    }

/* The same for each `turn`, whose number is `n`, between BEGIN and END. */
#define FOR_PLACES(at, from, to, BEGIN, BODY, AFTER, END)                                          \
    for (idx start = (from);; start += STEPS_AT_ONCE) {                                            \
        idx stop = ALONG_ROWS ? (to) : min(start + STEPS_AT_ONCE, to);                             \
        EACH_TURN(n, at) {                                                                         \
            Cursor turn = only_turn(at, n);                                                        \
            BEGIN;                                                                                 \
            FOR_STEPS(turn, start, stop, BODY, AFTER)                                              \
            END;                                                                                   \
        }                                                                                          \
        if (stop == (to))                                                                          \
            break;                                                                                 \
    }

/* A look, which takes each turn's `acc` from `accs` and leaves it there. */
#define LOOK(at, from, to, accs, NEXT)                                                             \
    FOR_PLACES(at, from, to, Acc acc = (accs)[n], acc = NEXT, , (accs)[n] = acc)

INLINE Values values_at(Job job, Place place, bool prefetches) {
    Values values;
    UNROLLED(s, SOURCES, SOURCES) {
        Tensor t = job.srcs[s];
        if (prefetches)
            look_straight_ahead(t, place.offset);
        /* Lanes past the end of a row are read too, if the tensor goes on. */
        bool whole =
            place.lanes == WIDTH || reads_whole(t, job.shape->span, place.offset, place.offset, 1);
        values.of[s] = load(t, place.offset, whole ? WIDTH : place.lanes);
    }
    return values;
}

INLINE Acc look_again(const Task *task, Row row, Cursor turn, Acc acc, Place place, idx step,
                      vec unit) {
    Values values = in_unit(values_at(turn.job, place, true), unit);
    if (USES_CACHE)
        turn.cached[step] = cache_value(acc, values);
    return accumulate(task, row, acc, values, place);
}

/* Turn n's part of what `enter` or `conclude` gave. A Row holds only vectors. */
INLINE Row row_of(const Row *rows, int n) {
    if (!ALONG_ROWS)
        return rows[n];
    Row row;
    UNROLLED(f, sizeof(Row) / sizeof(vec), WIDTH)
        ((vec *)&row)[f] = ((const float *)rows)[f * WIDTH + n];
    return row;
}

/* Gives each turn's accumulator, of values times its unit if there are `units`. `parts` is room
 * for as many more. */
INLINE void summarize_turns(const Task *task, Cursor at, const Row *rows, const vec *units,
                            Acc *accs, Acc *parts) {
#define UNIT (units ? units[n] : (vec)1.0f)
    EACH_TURN(n, at)
    accs[n] = identity();
    for (idx from = at.first; PHASE <= SUMMARIZE_SPLITS && from < at.end; from += CHUNK_STEPS) {
        idx to = min(from + CHUNK_STEPS, at.end);
        EACH_TURN(n, at)
        parts[n] = identity();
#ifdef HAS_PIVOT
        LOOK(at, from, to, parts,
             scan_for_pivot(acc, in_unit(values_at(at.job, place, false), UNIT), place.valid))
        EACH_TURN(n, at)
        parts[n] = choose_pivot(parts[n]);
#endif
        LOOK(at, from, to, parts, look_again(task, rows[n], turn, acc, place, step, UNIT))
        EACH_TURN(n, at) {
            Acc part = close_chunk(parts[n]);
            accs[n] = from == at.first ? part : merge(accs[n], part);
        }
    }
    for (idx split = 0; PHASE == FINISH_SPLITS && split < at.job.shape->splits.extent; split++) {
        EACH_TURN(n, at) {
            Cursor turn = only_turn(at, n);
            accs[n] = merge(accs[n], SUMMARY(at.job, split, turn.k, turn.rows, UNIT));
        }
    }
#undef UNIT
}

/* Puts a row's accumulator into lane n and those after it. */
INLINE void put_in_lane(Acc *all, int n, Acc acc) {
    UNROLLED(f, FIELDS, USED_FIELDS)
        all->field[f] = LANE_IDS >= n ? acc.field[f] : all->field[f];
}

#ifdef HAS_PIVOT
/* All pivots of short rows are found first, so that no row's second look waits for its first. */
INLINE Acc summarize_short(const Task *task, Cursor at, const Row *rows) {
    Acc pivots = identity(), all = identity();
    EACH_TURN(n, at) {
        Acc acc = identity();
        Cursor turn = only_turn(at, n);
        FOR_STEPS(turn, 0, FEW_STEPS,
                  acc = scan_for_pivot(acc, values_at(at.job, place, false), place.valid), )
        put_in_lane(&pivots, n, choose_pivot(acc));
    }
    Acc saved = pivots;
    EACH_TURN(n, at) {
        Acc acc;
        UNROLLED(f, FIELDS, FIELDS)
            acc.field[f] = ((const float *)&saved)[f * WIDTH + n];
        Cursor turn = only_turn(at, n);
        FOR_STEPS(turn, 0, FEW_STEPS,
                  acc = look_again(task, row_of(rows, n), turn, acc, place, step, 1.0f), )
        put_in_lane(&all, n, close_chunk(acc));
    }
    return all;
}
#endif

/* Rows that the lanes follow are summed up one by one, and each leaves in a lane. */
INLINE void summarize(const Task *task, Cursor at, const Row *rows, const vec *units, Acc *accs) {
    if (!ALONG_ROWS) {
        Acc parts[WIDTH];
        summarize_turns(task, at, rows, units, accs, parts);
        return;
    }
#ifdef HAS_PIVOT
    if (FEW_STEPS && PHASE == WHOLE && USED_FIELDS > 1 && !units) {
        *accs = summarize_short(task, at, rows);
        return;
    }
#endif
    Acc all = identity();
    EACH_TURN(n, at) {
        Row row = row_of(rows, n);
        vec unit = units ? (*units)[n] : 1.0f;
        Acc acc, part;
        summarize_turns(task, only_turn(at, n), &row, &unit, &acc, &part);
        put_in_lane(&all, n, acc);
    }
    *accs = all;
}

/* A band's sums of one field, which are padded to whole vectors. */
INLINE global float *band_sums(Job job, idx band, int field) {
    return job.partials + (field * job.shape->bands + band) * job.shape->steps * WIDTH;
}

/* A PLANAR row's columns have sums of their own, which lie as [field][row][column]. */
INLINE void save_run_sums(Job job, idx k, idx j, vec *sums) {
    idx columns = divide(job.shape->steps, job.shape->slots.by);
    UNROLLED(f, COLUMN_FIELDS, PLANAR ? SUMMED_COLUMNS : 0) {
        job.partials[(f * job.shape->count + k) * columns + j] = sum_lanes(sums[f]).s0;
        sums[f] = 0.0f;
    }
}

INLINE void rewrite(const Task *task, Row row, Cursor turn, Place place, idx step, Writer *writer,
                    idx band, vec *run_sums) {
    if (!ALONG_ROWS && access_of(DST) != STREAMED)
        look_straight_ahead(turn.job.dst, place.offset);
    Output output = USES_CACHE ? emit_cached(row, turn.cached[step])
                               : emit(task, row, values_at(turn.job, place, true), place);
    UNROLLED(f, COLUMN_FIELDS, SUMMED_COLUMNS) {
        vec term = place.valid ? output.columns[f] : 0.0f;
        global float *sums = band_sums(turn.job, band, f) + place.j;
        if (PLANAR)
            run_sums[f] += term;
        else
            vstore16(vload16(0, sums) + term, 0, sums);
    }
    if (ALONG_ROWS && RAGGED)
        write_values(writer, place.offset, 1, place.lanes, output.dst);
    else
        store(turn.job.dst, place.offset, place.lanes, output.dst);
}

/* The vectors `v` that `enter` and `conclude` see, with the `k` and the `lanes` of each. */
#define EACH_VECTOR(v, at, BODY)                                                                   \
    for (int v = 0; v < (ALONG_ROWS ? 1 : (at).count); v++) {                                      \
        idx k __attribute__((unused)) = only_turn(at, v).k;                                        \
        int lanes = ALONG_ROWS ? (at).rows : only_turn(at, v).rows;                                \
        BODY;                                                                                      \
    }

INLINE void take_turns(const Task *task, Cursor at, Writer *writer, idx band, idx split) {
    Row rows[WIDTH];
    Acc accs[WIDTH];
    vec units[WIDTH];
    EACH_VECTOR(v, at, rows[v] = enter(task, k, lanes))
        summarize(task, at, rows, 0, accs);
    bool is_out = false;
    EACH_VECTOR(v, at, {
        units[v] = unit_for(task, accs[v]);
        is_out |= any_lane(units[v] != 1.0f, lanes);
    })
        if (RESCALES && RARELY(is_out))
            summarize(task, at, rows, units, accs);
    EACH_VECTOR(v, at, {
        vec unit = RESCALES ? units[v] : 1.0f;
        if (PHASE == SUMMARIZE_SPLITS)
            save_summary(at.job, accs[v], unit, split, k, lanes);
        else
            rows[v] = conclude(task, rows[v], accs[v], unit, k, lanes, split == 0);
    })
        if (PHASE == SUMMARIZE_SPLITS)
            return;
    vec run_sums[COLUMN_FIELDS + 1];
    UNROLLED(f, COLUMN_FIELDS, COLUMN_FIELDS)
        run_sums[f] = 0.0f;
    FOR_PLACES(at, at.first, at.end, Row row = row_of(rows, n),
               rewrite(task, row, turn, place, step, writer, band, run_sums),
               save_run_sums(at.job, turn.k, run.j, run_sums), )
}

INLINE void for_each_row(const Task *task, Job job) {
    const Rows *shape = job.shape;
    idx band = item_index();
    idx split = split_off(&band, shape->splits);
    if (band >= shape->bands)
        return;
    UNROLLED(f, COLUMN_FIELDS, PLANAR ? 0 : SUMMED_COLUMNS) {
        for (idx step = 0; step < shape->steps; step++)
            vstore16((vec)0.0f, step, band_sums(job, band, f));
    }

    WRITER(writer, job.dst);
    vec cached[WIDTH * MAX_CACHED];
    Cursor at = {job, .first = FEW_STEPS ? 0 : split * shape->split_steps, .cached = cached};
    at.end = FEW_STEPS ? FEW_STEPS : min(at.first + shape->split_steps, shape->steps);
    idx end = min((band + 1) * shape->band, shape->turns);
    for (idx turn = band * shape->band; turn < end; turn += at.count) {
        idx outer = turn, within = split_off(&outer, shape->even_turns) * TURN_ROWS;
        at.k = outer * shape->even_rows + within;
        at.rows = min(shape->even_rows - within, min(end - turn, shape->together) * TURN_ROWS);
        at.count = (uint)(at.rows + TURN_ROWS - 1) / TURN_ROWS;
        at.base = locate(KEPT, &shape->kept, at.k);
        take_turns(task, at, &writer, band, split);
    }
    if (ALONG_ROWS && RAGGED)
        flush(&writer);
}
