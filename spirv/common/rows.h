/* Kernels that sum up each row and then rewrite it, as softmax and the norms do. A row is any set
 * of axes: the element j of row k is at kept(k) + reduced(j), in all full-size tensors.
 *
 * The lanes of a vector are neighbouring rows, or with ALONG_ROWS neighbouring elements of one row.
 * A row is taken in chunks, each of which is read once but looked at twice: first for a pivot, such
 * as its maximum, and then for sums about that pivot. Few long rows are split, over two launches.
 *
 * A kernel defines SOURCES and FIELDS, includes this file, defines the following, and then
 * includes <rows_loop.h>:
 *   Task, Row                                       its arguments, and what it knows of one row
 *   Row enter(task, k, lanes)
 *   Acc identity()
 *   Acc scan_for_pivot(acc, values, valid)          the first look, if it defines HAS_PIVOT,
 *   Acc choose_pivot(acc)                           and its outcome
 *   Acc accumulate(task, row, acc, values, place)   the second look,
 *   Acc close_chunk(acc)                            and its outcome, alike in all of a row's lanes
 *   Acc merge(a, b)
 *   Row conclude(task, row, acc, unit, k, lanes, stores)
 *   Output emit(task, row, values, place)
 * If it CACHES_VALUES, a loop may keep cache_value(acc, values) from the second look at a row of
 * one chunk, and call emit_cached(row, cached) instead of emit. With COLUMN_FIELDS, emit also gives
 * terms that the loop sums down the columns, to `partials` as [field][work-group][column]. If it
 * RESCALES, as range.h describes, the looks get the last source times the unit. If it defines
 * PIVOT_IS_MAXIMUM, the first look may get maxima of the row's values in place of those. */
#pragma once

#include "broadcast.h"
#include "range.h"
#ifndef CPU_SCHEDULE
#include <box.h>
#endif

/* The number of terms of the two views. */
#define KEPT SPEC(8)
#define REDUCED SPEC(9)
#define ALONG_ROWS SPEC(10)
/* Set when vectors do not tile the rows, or the stretches of rows, exactly. */
#define RAGGED SPEC(11)
#define PHASE SPEC(12)
/* The leading column fields that are summed. */
#define SUMMED_COLUMNS SPEC(13)
#ifndef CPU_SCHEDULE
/* The teams of a work-group that takes its rows in tiles, or 0. */
#define TILE_TEAMS SPEC(3)
#endif

/* The traits of the full-size tensors. */
#define DST SPEC(16)
#define SRC0 SPEC(17)
#define SRC1 SPEC(18)

enum Phase { WHOLE, SUMMARIZE_SPLITS, FINISH_SPLITS, REWRITE_ONLY };

#ifndef USED_FIELDS
#define USED_FIELDS FIELDS
#endif
/* Whether the looks need source s, or only emit does. */
#ifndef IS_SUMMED
#define IS_SUMMED(s) true
#endif
#ifndef COLUMN_FIELDS
#define COLUMN_FIELDS 0
#endif

typedef struct {
    vec field[FIELDS];
} Acc;

typedef struct {
    vec of[SOURCES];
} Values;

typedef struct {
    vec dst, columns[COLUMN_FIELDS + 1];
} Output;

#ifndef CPU_SCHEDULE
/* Rows as the columns of `count` dense images. A work-group takes `group_tiles` tiles of those,
 * each in so many `turns`. */
typedef struct {
    Images images;
    idx count, tile_images, turns, group_tiles;
    Axis tiles_across, tile_columns;
    /* In local memory: bytes to each tensor's tile and to the next set, and floats past all. */
    idx second_start, dst_start, set_bytes, boxes_start;
} RowTiles;
#endif

typedef struct {
    View kept, reduced;
    View lanes; /* the one of those two that the lanes follow */
    idx count, length;
    idx span;  /* of the tensors, in elements */
    idx steps; /* the vectors of a row */
    idx split_steps;
    Axis splits;
    idx band;    /* the rows, or vectors of rows, that are taken in turn */
    idx bands;   /* the work-groups of one split */
    idx stretch; /* CPU: the elements or rows that the lanes find evenly spaced, */
    Axis slots;  /* and the vectors across them */
#ifndef CPU_SCHEDULE
    RowTiles tiles;
#else
    idx turns, together;
    idx even_rows;   /* the rows that are evenly spaced in every operand, */
    Axis even_turns; /* and the turns across them */
#endif
} Rows;

typedef struct {
    const Rows *shape;
    global float *partials;
    Tensor dst, srcs[2];
} Job;

#define ROWS_PARAMETERS                                                                            \
    global float *partials, global void *dst, const global void *src0, const global void *src1
#define ROWS_JOB(shape)                                                                            \
    ((Job){&(shape),                                                                               \
           partials,                                                                               \
           tensor(dst, DST, &(shape).lanes),                                                       \
           {tensor(src0, SRC0, &(shape).lanes), tensor(src1, SRC1, &(shape).lanes)}})

/* A vector from element j of row k on. Lanes that are not `valid` hold anything. */
typedef struct {
    idx k, j, offset;
    int lanes;
    ivec valid;
} Place;

/* Along a row, all lanes become their sum or their maximum. */
#define FOLD_LANES(x, neutral, combined)                                                           \
    if (!ALONG_ROWS)                                                                               \
        return x;                                                                                  \
    vec a = LANE_IDS < LANES ? x : (neutral), b;                                                   \
    _Pragma("unroll") for (int distance = WIDTH / 2; distance > 0; distance /= 2) {                \
        EACH_LANE(lane)                                                                            \
            b[lane] = a[lane ^ distance];                                                          \
        a = distance < LANES ? (combined) : a;                                                     \
    }                                                                                              \
    return a.s0

INLINE vec sum_lanes(vec x) {
    FOLD_LANES(x, 0.0f, a + b);
}

INLINE vec max_lanes(vec x) {
    FOLD_LANES(x, -INFINITY, larger(a, b));
}

/* Whether enter and conclude see one row in all lanes. A CPU gives them a row in each. */
#ifdef CPU_SCHEDULE
#define HAS_ONE_ROW false
#else
#define HAS_ONE_ROW ALONG_ROWS
#endif

/* A value for each of the rows from k on, in all of a row's lanes. */
INLINE vec read_per_row(Tensor t, idx k, int lanes) {
    idx offset = offset_of(t, k);
    if (HAS_ONE_ROW)
        return decode(F32, read_element(4, address_of(t, offset)));
    return load(t, offset, lanes);
}

#ifndef CPU_SCHEDULE
/* Floats from any `j` on, out of the aligned vectors that hold those of the first `length`. In
 * a tile, `j` starts one of them. */
INLINE vec read_skewed(const global float *values, idx j, idx length) {
    float16 x = 0.0f;
    UNROLLED(n, 3, 2 + (LANES > 4)) {
        idx first = clamp((j & -4) + 4 * n, (idx)0, (length - 1) & -4);
        float4 four = *(const global float4 *)(values + first);
        UNROLLED(lane, 4, 4)
            x[4 * n + lane] = four[lane];
    }
    if (TILE_TEAMS)
        return x.lo;
    x = (int16)(-(int)(j >> 1 & 1)) ? x.s23456789abcdefff : x;
    return lanes_if(j & 1) ? x.s12345678 : x.lo;
}

/* The same for the bits of a whole vector of 16-bit values. */
INLINE uvec read_skewed_halves(const global ushort *values, idx j, idx length) {
    if (TILE_TEAMS)
        return read_run(2, (const global uchar *)(values + j), WIDTH);
    idx first = j & -WIDTH, last = (length - 1) & -WIDTH;
    uvec words = (uvec)(*(const global uint4 *)(values + clamp(first, (idx)0, last)),
                        *(const global uint4 *)(values + min(first + WIDTH, last)));
    words = lanes_if(j & 4) ? words.s23456777 : words;
    words = lanes_if(j & 2) ? words.s12345677 : words;
    uint shift = (j & 1) * 16;
    UNROLLED(n, WIDTH / 2, WIDTH / 2)
        words[n] = ((ulong)words[n + 1] << 32 | words[n]) >> shift;
    return unpack(2, words);
}
#endif

/* The values at `place` of an operand that varies along a row, as `where` says. */
INLINE vec read_per_column(const global void *data, int traits, const Broadcast *where,
                           const Rows *shape, Place place) {
    int size = size_of(type_of(traits));
    Tensor t = tensor(data, traits, &where->view);
    if (!ALONG_ROWS)
        return decode(type_of(traits), read_element(size, address_of(t, offset_of(t, place.j))));
#ifndef CPU_SCHEDULE
    bool is_run = RAGGED && access_of(traits) == RUN && !terms_of(traits);
    if (is_run && size == 4)
        return read_skewed(data, place.j, shape->length);
    if (is_run && (LANES >= WIDTH || TILE_TEAMS))
        return decode(type_of(traits), read_skewed_halves(data, place.j, shape->length));
    if (RAGGED) {
        uvec bits = 0;
        UNROLLED(lane, WIDTH, LANES) {
            idx j = min((uidx)(place.j + lane), (uidx)(shape->length - 1));
            bits[lane] = read_element(size, address_of(t, offset_of(t, j)));
        }
        return decode(type_of(traits), bits);
    }
#endif
    return fetch_broadcast(data, traits, where, place.j, place.lanes);
}

/* Lets the compiler work out and keep a row's value in one lane. */
INLINE vec of_row(vec values) {
    return HAS_ONE_ROW ? values.s0 : values;
}

INLINE Values in_unit(Values values, vec unit) {
    values.of[SOURCES - 1] *= unit;
    return values;
}

/* Between the launches of split rows, accumulators lie as [split][field][row]. With RESCALES, a
 * last field holds what each one's unit is worth. */
INLINE global uchar *summary_of(Job job, idx split, int field, idx k) {
    return (global uchar *)(job.partials +
                            (split * (USED_FIELDS + RESCALES) + field) * job.shape->count + k);
}

INLINE void save_summary(Job job, Acc acc, vec unit, idx split, idx k, int lanes) {
    UNROLLED(f, FIELDS, USED_FIELDS)
        write_evenly(4, summary_of(job, split, f, k), 1, lanes, as_uvec(acc.field[f]));
    if (RESCALES)
        write_evenly(4, summary_of(job, split, USED_FIELDS, k), 1, lanes, as_uvec(worth_of(unit)));
}

INLINE vec load_field(Job job, idx split, int field, idx k, int lanes) {
    vec saved = as_vec(read_evenly(4, summary_of(job, split, field, k), 1, lanes));
    return ALONG_ROWS ? saved.s0 : saved;
}

INLINE Acc load_summary(Job job, Acc acc, idx split, idx k, int lanes) {
    UNROLLED(f, FIELDS, USED_FIELDS)
        acc.field[f] = load_field(job, split, f, k, lanes);
    return acc;
}

/* A split's summary in `unit`, for use once the kernel has defined its steps. */
#define SUMMARY(job, split, k, lanes, unit)                                                        \
    (RESCALES ? rescaled(load_summary(job, identity(), split, k, lanes),                           \
                         load_field(job, split, USED_FIELDS, k, lanes) * (unit))                   \
              : load_summary(job, identity(), split, k, lanes))

/* This work-group's sums of one field. */
INLINE global float *column_sums_of(Job job, int field, idx band) {
    return job.partials + (field * job.shape->bands + band) * job.shape->length;
}
