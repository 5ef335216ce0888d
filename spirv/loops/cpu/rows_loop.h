/* A work-item takes a band of rows in turn. A chunk's second look finds it in the first cache, and
 * the rewriting finds the row in a later one. Meanwhile what comes next is prefetched. */
#pragma once

#include "masked_load.h"
#include "writer.h"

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

typedef struct {
    Job job;
    idx k, base;
    int lanes; /* of a vector of rows */
    vec *cached;
} Cursor;

/* The steps from `first` on that lie in one run of a row, up to `end`. The last one is `ragged` if
 * it has fewer lanes. */
typedef struct {
    idx first, end, j, offset;
    int ragged;
} Run;

#define HAS_RUNS (ALONG_ROWS && terms_of(REDUCED))

INLINE Run find_run(Cursor at, idx first, idx end) {
    const Rows *shape = at.job.shape;
    idx run = first, slot = HAS_RUNS ? split_off(&run, shape->slots) : 0;
    idx run_end = HAS_RUNS ? first - slot + shape->slots.extent : shape->steps;
    idx j = HAS_RUNS ? run * shape->stretch + slot * LANES : first * LANES;
    idx offset = at.base + locate(REDUCED, &shape->reduced, j);
    return (Run){first, min(end, run_end), j, offset, ALONG_ROWS && RAGGED && end >= run_end};
}

INLINE Place find_place(Cursor at, Run run, idx step) {
    if (!ALONG_ROWS)
        return (Place){at.k, step, at.base + locate(REDUCED, &at.job.shape->reduced, step),
                       at.lanes, -1};
    idx within = (step - run.first) * LANES;
    return (Place){at.k, run.j + within, run.offset + within, LANES, -1};
}

INLINE Place find_last_place(Cursor at, Run run) {
    Place place = find_place(at, run, run.end - 1);
    place.lanes = (HAS_RUNS ? at.job.shape->stretch : at.job.shape->length) & (LANES - 1);
    place.valid = LANE_IDS < place.lanes;
    return place;
}

/* Runs BODY for each `step` and its `place`, from `from` up to `to`. */
#define FOR_PLACES(at, from, to, BODY)                                                             \
    for (idx next = (from);;) {                                                                    \
        Run run = find_run(at, next, to);                                                          \
        for (idx step = run.first; step < run.end - run.ragged; step++) {                          \
            Place place = find_place(at, run, step);                                               \
            BODY;                                                                                  \
        }                                                                                          \
        if (run.ragged) {                                                                          \
            idx step __attribute__((unused)) = run.end - 1;                                        \
            Place place = find_last_place(at, run);                                                \
            BODY;                                                                                  \
        }                                                                                          \
        next = run.end;                                                                            \
        if (!HAS_RUNS || next == (to))                                                             \
            break;                                                                                 \
    }

INLINE Values values_at(Cursor at, Place place, bool prefetches) {
    Values values;
    UNROLLED(s, SOURCES, SOURCES) {
        Tensor t = at.job.srcs[s];
        if (prefetches)
            look_ahead(t, place.offset);
        /* Lanes past the end of a row are read too, if the tensor goes on. */
        bool whole = place.lanes == WIDTH ||
                     reads_whole(t, at.job.shape->span, place.offset, place.offset, 1);
        values.of[s] = load(t, place.offset, whole ? WIDTH : place.lanes);
    }
    return values;
}

INLINE Acc look_again(const Task *task, Row row, Cursor at, Acc acc, Place place, idx step,
                      vec unit) {
    Values values = in_unit(values_at(at, place, true), unit);
    if (USES_CACHE)
        at.cached[step] = cache_value(acc, values);
    return accumulate(task, row, acc, values, place);
}

INLINE Acc summarize(const Task *task, Row row, Cursor at, idx first, idx end, vec unit) {
    Acc acc = identity();
#ifdef HAS_PIVOT
    FOR_PLACES(at, first, end,
               acc = scan_for_pivot(acc, in_unit(values_at(at, place, false), unit), place.valid))
    acc = choose_pivot(acc);
#endif
    FOR_PLACES(at, first, end, acc = look_again(task, row, at, acc, place, step, unit))
    return close_chunk(acc);
}

INLINE void rewrite(const Task *task, Row row, Cursor at, Place place, idx step, Writer *writer,
                    idx band) {
    Output output = USES_CACHE ? emit_cached(row, at.cached[step])
                               : emit(task, row, values_at(at, place, true), place);
    UNROLLED(f, COLUMN_FIELDS, SUMMED_COLUMNS) {
        global uchar *sum = (global uchar *)(column_sums_of(at.job, f, band) + place.j);
        vec total = as_vec(read_evenly(4, sum, 1, place.lanes)) + output.columns[f];
        write_evenly(4, sum, 1, place.lanes, as_uvec(total));
    }
    if (ALONG_ROWS && RAGGED)
        write_values(writer, place.offset, 1, place.lanes, output.dst);
    else
        store(at.job.dst, place.offset, place.lanes, output.dst);
}

INLINE Acc summarize_split(const Task *task, Row row, Cursor at, idx first, idx end, vec unit) {
    Acc acc = identity();
    for (idx from = first; PHASE <= SUMMARIZE_SPLITS && from < end; from += CHUNK_STEPS) {
        Acc part = summarize(task, row, at, from, min(from + CHUNK_STEPS, end), unit);
        acc = from == first ? part : merge(acc, part);
    }
    for (idx n = 0; PHASE == FINISH_SPLITS && n < at.job.shape->splits.extent; n++)
        acc = merge(acc, SUMMARY(at.job, n, at.k, at.lanes, unit));
    return acc;
}

INLINE Row close_split(const Task *task, Row row, Cursor at, Acc acc, vec unit, idx split) {
    if (PHASE != SUMMARIZE_SPLITS)
        return conclude(task, row, acc, unit, at.k, at.lanes, split == 0);
    save_summary(at.job, acc, unit, split, at.k, at.lanes);
    return row;
}

INLINE void take_row(const Task *task, Cursor at, Writer *writer, idx band, idx split) {
    const Rows *shape = at.job.shape;
    idx first = split * shape->split_steps, end = min(first + shape->split_steps, shape->steps);
    Row row = enter(task, at.k, at.lanes);
    Acc acc = summarize_split(task, row, at, first, end, 1.0f);
    vec unit = unit_for(task, acc);
    if (RESCALES && RARELY(ALONG_ROWS ? unit.s0 != 1.0f : any_lane(unit != 1.0f, at.lanes))) {
        acc = summarize_split(task, row, at, first, end, unit);
        row = close_split(task, row, at, acc, unit, split);
    } else {
        row = close_split(task, row, at, acc, 1.0f, split);
    }
    if (PHASE != SUMMARIZE_SPLITS) {
        FOR_PLACES(at, first, end, rewrite(task, row, at, place, step, writer, band))
    }
}

INLINE void for_each_row(const Task *task, Job job) {
    const Rows *shape = job.shape;
    idx band = item_index();
    idx split = split_off(&band, shape->splits);
    if (band >= shape->bands)
        return;
    UNROLLED(f, COLUMN_FIELDS, SUMMED_COLUMNS) {
        for (idx j = 0; j < shape->length; j += WIDTH) {
            global uchar *sum = (global uchar *)(column_sums_of(job, f, band) + j);
            write_evenly(4, sum, 1, min(shape->length - j, (idx)WIDTH), 0);
        }
    }

    WRITER(writer, job.dst);
    vec cached[MAX_CACHED];
    for (idx turn = band * shape->band; turn < (band + 1) * shape->band; turn++) {
        Cursor at = {job, turn, 0, 1, cached};
        if (!ALONG_ROWS) {
            idx within = split_off(&at.k, shape->slots) * LANES;
            at.k = at.k * shape->stretch + within;
            at.lanes = RAGGED ? min(shape->stretch - within, (idx)LANES) : LANES;
        }
        if (at.k >= shape->count)
            break;
        at.base = locate(KEPT, &shape->kept, at.k);
        take_row(task, at, &writer, band, split);
    }
    if (ALONG_ROWS && RAGGED)
        flush(&writer);
}
