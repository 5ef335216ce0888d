/* Reductions over any axes. An element's offset is kept(k) + reduced(j), for output k.
 *
 * The lanes of a vector are neighbouring outputs, or with ALONG_RUNS neighbouring elements of one
 * output. A long reduction is split: each split leaves its accumulators in `partials`, laid out as
 * [field][split][output], and a launch of the same kernel with MERGING reduces those. If it
 * RESCALES, as range.h describes, a last field holds what each accumulator's unit is worth.
 *
 * A kernel defines FIELDS, includes this file, defines the following, and then includes
 * <reduce_loop.h>:
 *   Task                                 its arguments
 *   Acc identity()
 *   Acc begin(task, k, lanes, place)     the accumulator that will take `place` first
 *   Acc accumulate(task, acc, place)
 *   Acc settle(acc)                      called now and then, and last, to limit rounding errors
 *   Acc merge(a, b)
 *   void finish(task, acc, unit, k, lanes) stores the outputs from k on
 * Without CUSTOM_BEGIN and CUSTOM_SETTLE, begin is identity and settle does nothing. */
#pragma once

#include "range.h"
#include "tensor.h"

/* The type and access of the source, with the number of terms of its two views. */
#define KEPT SPEC(8)
#define REDUCED SPEC(9)
#define ALONG_RUNS SPEC(10)
/* Set when vectors do not tile the runs, or the rows of outputs, exactly. */
#define RAGGED SPEC(11)
#define MERGING SPEC(12)
#define SPLIT SPEC(13)
/* Set when write_place may store past the caches. */
#define STREAMS SPEC(15)

/* A kernel that FOLDS_EACH_STEP sums a vector along a run into lane 0 itself, which saves a GPU
 * registers. */
#if defined(FOLDS_EACH_STEP) && !defined(CPU_SCHEDULE)
#define HAS_ONE_LANE ALONG_RUNS
#else
#define HAS_ONE_LANE false
#endif

/* Fields past SAVED_FIELDS only serve accumulate. */
#ifndef SAVED_FIELDS
#define SAVED_FIELDS FIELDS
#endif

typedef struct {
    vec field[FIELDS];
} Acc;

typedef struct {
    View kept, reduced;
    View lanes; /* the one of those two that the lanes follow */
    idx outputs;
    idx steps; /* the vectors that an accumulator takes, over all splits */
    idx split_steps, splits;
    idx turn_steps; /* GPU: if splits take turns, the steps from one turn to the next; else 0 */
    Axis tiles;     /* the work-groups across the outputs */
    idx run_length;
    Axis slots;       /* the vectors of a run */
    idx row_outputs;  /* CPU, or skewed: the outputs that are evenly spaced, */
    Axis row_tiles;   /* the tiles across them, */
    idx tile_outputs; /* and the outputs of a tile */
    idx item_tiles;   /* CPU: the tiles of a work-item */
    idx merged_field; /* elements between the fields of the partials being merged */
} Reduction;

typedef struct {
    const Reduction *shape;
    const global float *merged;
    global float *partials;
} Stage;

/* A vector of the source. Lanes that are not `valid` hold anything and must not count. */
typedef struct {
    const Reduction *shape;
    idx offset;
    int lanes;
    ivec valid;
    ivec position;   /* each lane's index j */
    int valid_count; /* GPU only */
    vec unit;        /* what the values are to be multiplied by */
} Place;

INLINE Tensor source(const Reduction *shape, const global void *data) {
    return tensor(data, ALONG_RUNS ? REDUCED : KEPT, &shape->lanes);
}

INLINE vec read_place(Place place, const global void *data) {
    return load_next(source(place.shape, data), place.offset, place.lanes);
}

/* Stores to a tensor that lies as the source does. A place may come more than once. */
INLINE void write_place(Place place, global void *data, vec values) {
    Tensor t = source(place.shape, data);
    t.traits |= STREAMS ? STREAMED << ACCESS_SHIFT : 0;
#ifndef CPU_SCHEDULE
    if (RAGGED) {
        store_masked(t, place.offset, place.valid, values);
        return;
    }
#endif
    store(t, place.offset, place.lanes, values);
}

/* Stores the outputs from k on that lie below `count`. A GPU's `lanes` must stay a constant, or its
 * compiler would work out all WIDTH of them. */
INLINE void store_below(global float *outputs, idx count, idx k, int lanes, vec values) {
#ifdef CPU_SCHEDULE
    write_evenly(4, (global uchar *)(outputs + k), 1, min((idx)lanes, count - k), as_uvec(values));
#else
    UNROLLED(lane, WIDTH, lanes) {
        if (k + lane < count)
            outputs[k + lane] = values[lane];
    }
#endif
}

INLINE void save_field(Stage stage, int f, vec values, idx split, idx k, int lanes) {
    idx offset = (f * stage.shape->splits + split) * stage.shape->outputs + k;
    write_evenly(4, (global uchar *)(stage.partials + offset), 1, lanes, as_uvec(values));
}

INLINE void save_partials(Stage stage, Acc acc, vec unit, idx split, idx k, int lanes) {
    UNROLLED(f, SAVED_FIELDS, SAVED_FIELDS)
        save_field(stage, f, acc.field[f], split, k, lanes);
    if (RESCALES)
        save_field(stage, SAVED_FIELDS, worth_of(unit), split, k, lanes);
}

#ifndef CUSTOM_BEGIN
#define begin(task, k, lanes, place) identity()
#endif
#ifndef CUSTOM_SETTLE
#define settle(acc) (acc)
#endif
