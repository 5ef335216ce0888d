/* A team of work-items holds a row, or a vector of rows, in registers, so memory is read once. Of a
 * longer row it holds the last chunk, and reads the others again, latest first, from the cache. */
#pragma once

#include "row_tile.h"
#include "team.h"

/* Set when a row may be more than one chunk. */
#define LONG_ROWS SPEC(2)
#define MEMBERS SPEC(14)
/* The vectors of a chunk that each member holds. */
#define HELD SPEC(15)
#ifndef MAX_HELD
#define MAX_HELD 8
#endif

_Static_assert(MAX_HELD <= 8, "REPEATED lists the vectors");
#define EACH_HELD(statement) REPEATED(n, MAX_HELD, HELD, statement)

#define SUMS_COLUMNS (COLUMN_FIELDS && SUMMED_COLUMNS)
/* Column sums leave room for few work-items, so each keeps its next row in flight. Intel's GPUs
 * lack the registers for that. */
#ifdef __NVPTX__
#define LOOKS_AHEAD SUMS_COLUMNS
#else
#define LOOKS_AHEAD false
#endif

#define ROWS_MEMORY , local float4 *shared
#define FOR_EACH_ROW(task, job) for_each_row(task, job, (local float *)shared)

/* Elements stay packed as they were in memory. */
typedef struct {
    uvec words[MAX_HELD][SOURCES];
} Chunk;

/* One member's part in one row. */
typedef struct {
    Job job;
    Tile tile;
    idx k, base;
    idx step, end; /* its first vector of the chunk at hand, and the end of the split */
    int active;    /* Intel's compiler would keep the padding after a bool in memory */
} Cursor;

typedef struct {
    vec sums[MAX_HELD][COLUMN_FIELDS + 1];
} Columns;

INLINE int row_lanes(void) {
    return ALONG_ROWS ? 1 : LANES;
}

INLINE bool is_wanted(Cursor at, int n) {
    return TINY_LENGTH || (!LONG_ROWS && n < HELD - 1) || at.step + n * MEMBERS < at.end;
}

/* Ragged rows start anywhere. Aligned vectors cover each, and the lanes outside it are masked. */
INLINE Place find_place(Cursor at, int n) {
    const Rows *shape = at.job.shape;
    idx step = is_wanted(at, n) ? at.step + n * MEMBERS : 0;
    Place place = {at.k, ALONG_ROWS ? step * LANES : step, 0, LANES, -1};
    if (!RAGGED) {
        place.offset = at.base + locate(REDUCED, &shape->reduced, place.j);
        return place;
    }
    place.j -= TILE_LANES ? 0 : at.base & (LANES - 1);
    place.offset = at.base + place.j;
    if (LONG_ROWS || n >= HELD - (TILE_LANES ? 1 : 2)) {
        int left = TINY_LENGTH ? TINY_LENGTH - n * LANES : min(shape->length - place.j, (idx)LANES);
        place.offset -= left > 0 ? 0 : LANES;
        place.valid = LANE_IDS < left;
    }
    if (n == 0 && !TILE_LANES)
        place.valid &= LANE_IDS >= (int)max(-place.j, (idx)0);
    return place;
}

INLINE local float *in_tile(Cursor at, Place place) {
    return at.tile.memory + (int)place.offset;
}

/* A chunk that will be read again is only `scanned`, and may lack sources that no look needs. */
INLINE uvec load_words(Cursor at, int n, int s, bool scanned) {
    Place place = find_place(at, n);
    Tensor t = s ? at.job.srcs[1] : at.job.srcs[0];
    uvec words = 0;
    if (TILE_LANES) {
        UNROLLED(lane, WIDTH, LANES) {
            if (place.valid[lane] && is_wanted(at, n))
                words[lane] = as_uint(in_tile(at, place)[s * at.tile.pitch + lane]);
        }
    } else if (!scanned || IS_SUMMED(s)) {
        bool streamed = !scanned && access_of(t.traits) == STREAMED;
        words =
            stream_in(streamed, address_of(t, place.offset), size_of(type_of(t.traits)) * LANES);
    }
    return words;
}

INLINE Chunk load_chunk(Cursor at, bool scanned) {
    Chunk chunk;
    EACH_HELD(chunk.words[n][0] = load_words(at, n, 0, scanned))
#if SOURCES > 1
    EACH_HELD(chunk.words[n][1] = load_words(at, n, 1, scanned))
#endif
    return chunk;
}

/* Each `look` unpacks the words anew. Mixing in a zero that the compiler cannot know keeps it from
 * holding on to the floats instead, which take twice the registers. */
INLINE vec unpacked(Cursor at, int traits, uvec words, int look) {
    int type = TILE_LANES ? F32 : type_of(traits);
    uint zero = size_of(type) < 4 ? (uint)at.job.shape->lanes.ahead * look : 0;
    return decode(type, unpack(size_of(type), words ^ zero));
}

INLINE Values values_of(Cursor at, const Chunk *chunk, int n, int look) {
    Values values = {{unpacked(at, SRC0, chunk->words[n][0], look)}};
#if SOURCES > 1
    values.of[1] = unpacked(at, SRC1, chunk->words[n][1], look);
#endif
    return values;
}

INLINE Acc summarize(const Task *task, Row row, Cursor at, const Chunk *chunk) {
    Acc acc = identity();
#ifdef HAS_PIVOT
    EACH_HELD(if (is_wanted(at, n)) acc =
                  scan_for_pivot(acc, values_of(at, chunk, n, 0), find_place(at, n).valid))
    acc = choose_pivot(acc);
#endif
    EACH_HELD(if (is_wanted(at, n)) acc =
                  accumulate(task, row, acc, values_of(at, chunk, n, 1), find_place(at, n)))
    return uniform(close_chunk(acc));
}

INLINE void rewrite(const Task *task, Row row, Cursor at, const Chunk *chunk, Columns *columns,
                    int n) {
    if (!((TILE_LANES || at.active) && is_wanted(at, n)))
        return;
    Place place = find_place(at, n);
    Output output = emit(task, row, values_of(at, chunk, n, 2), place);
    UNROLLED(f, COLUMN_FIELDS, SUMMED_COLUMNS)
        columns->sums[n][f] += output.columns[f];
    if (!TILE_LANES) {
        store_masked(at.job.dst, place.offset, place.valid, output.dst);
        return;
    }
    UNROLLED(lane, WIDTH, LANES) {
        if (place.valid[lane])
            in_tile(at, place)[lane] = output.dst[lane];
    }
}

INLINE bool is_last_chunk(Cursor at, int member) {
    return !LONG_ROWS || at.step - member + HELD * MEMBERS >= at.end;
}

INLINE Chunk load_next_chunk(Cursor at, int member) {
    if (PHASE == SUMMARIZE_SPLITS || (PHASE == WHOLE && !is_last_chunk(at, member)))
        return load_chunk(at, true);
    return load_chunk(at, false);
}

/* A member's share of the splits that the first launch summed up. */
INLINE Acc merge_splits(Cursor at, Acc acc, int member, vec unit) {
    for (idx n = member; PHASE == FINISH_SPLITS && n < at.job.shape->splits.extent; n += MEMBERS)
        acc = uniform(merge(acc, SUMMARY(at.job, n, at.k, row_lanes(), unit)));
    return acc;
}

/* A member's rare second attempt, which takes one vector at a time to stay small. */
INLINE Acc summarize_again(const Task *task, Row row, Cursor at, idx first, int member, vec unit) {
    Acc acc = identity();
    for (at.step = first; PHASE != FINISH_SPLITS; at.step += HELD * MEMBERS) {
        Acc chunk = identity();
        _Pragma("nounroll") for (int n = 0; n < HELD && is_wanted(at, n); n++) {
            Values values = {{unpacked(at, SRC0, load_words(at, n, 0, true), 0)}};
#if SOURCES > 1
            values.of[1] = unpacked(at, SRC1, load_words(at, n, 1, true), 0);
#endif
            values = in_unit(values, unit);
            Place place = find_place(at, n);
            Acc part = identity();
#ifdef HAS_PIVOT
            part = choose_pivot(scan_for_pivot(part, values, place.valid));
#endif
            chunk = uniform(merge(chunk, close_chunk(accumulate(task, row, part, values, place))));
        }
        acc = uniform(merge(acc, chunk));
        if (is_last_chunk(at, member))
            break;
    }
    return merge_splits(at, acc, member, unit);
}

INLINE bool summarizes(void) {
    return PHASE == WHOLE || PHASE == SUMMARIZE_SPLITS;
}

/* Saves a split's summary, or rewrites its chunks: `chunk` at `at`, and those down to `first`. */
INLINE void close_split(const Task *task, Row row, Cursor at, Chunk chunk, Columns *columns,
                        Acc acc, vec unit, bool leads, idx split, idx first) {
    if (PHASE == SUMMARIZE_SPLITS) {
        if (leads)
            save_summary(at.job, acc, unit, split, at.k, row_lanes());
        return;
    }
    row = conclude(task, row, acc, unit, at.k, row_lanes(), leads && split == 0);
    while (true) {
        EACH_HELD(rewrite(task, row, at, &chunk, columns, n))
        at.step += summarizes() ? -HELD * MEMBERS : HELD * MEMBERS;
        if (!LONG_ROWS || (summarizes() ? at.step < first : at.step >= at.end))
            break;
        chunk = load_chunk(at, false);
    }
}

/* `chunk` is the first one. */
INLINE void take_row(const Task *task, Row row, Cursor at, Chunk chunk, Columns *columns,
                     local float *boxes, int member, idx split, int turn) {
    idx first = at.step;
    Acc acc = identity();
    while (summarizes()) {
        Acc part = summarize(task, row, at, &chunk);
        acc = LONG_ROWS ? uniform(merge(acc, part)) : part;
        if (is_last_chunk(at, member))
            break;
        at.step += HELD * MEMBERS;
        chunk = load_next_chunk(at, member);
    }
    acc = merge_splits(at, acc, member, 1.0f);
    if (PHASE != REWRITE_ONLY)
        acc = merge_team(acc, boxes, MEMBERS, turn);

    bool leads = at.active && member == 0;
    vec unit = unit_for(task, acc);
    bool is_out = at.active & any_lane(unit != 1.0f, row_lanes());
    if (RESCALES && RARELY(any_in_step(is_out, member, MEMBERS))) {
        unit = from_leader(ALONG_ROWS ? unit.s0 : unit, boxes, MEMBERS);
        acc = merge_team(summarize_again(task, row, at, first, member, unit), boxes, MEMBERS, turn);
        /* A path of its own frees the chunk's registers on NVIDIA's GPUs. Intel's would spill if it
         * loaded the chunk again, or if a kernel of one source had it at all. */
#ifdef __NVPTX__
        chunk = load_chunk(at, false);
#endif
#if defined(__NVPTX__) || SOURCES > 1
        close_split(task, row, at, chunk, columns, acc, unit, leads, split, first);
        return;
#endif
    } else {
        unit = 1.0f;
    }
    close_split(task, row, at, chunk, columns, acc, unit, leads, split, first);
}

/* The teams of a work-group add up their sums, which then leave as one row. */
INLINE void save_columns(Cursor at, vec sum, local float *boxes, int n, global float *to) {
    int id = get_local_id(0), items = get_local_size(0);
    if (MEMBERS < items) {
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLLED(lane, WIDTH, LANES)
            boxes[lane * items + id] = sum[lane];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int other = id + MEMBERS; id < MEMBERS && other < items; other += MEMBERS) {
            UNROLLED(lane, WIDTH, LANES)
                sum[lane] += boxes[lane * items + other];
        }
    }
    if (id >= MEMBERS || !is_wanted(at, n))
        return;
    Place place = find_place(at, n);
    if (!RAGGED)
        write_words((global uchar *)(to + place.j), 4 * LANES, as_uvec(sum));
    UNROLLED(lane, WIDTH, RAGGED ? LANES : 0) {
        if (place.valid[lane])
            to[place.j + lane] = sum[lane];
    }
}

INLINE void save_field(Cursor at, const Columns *columns, int f, local float *boxes, idx band){
    EACH_HELD(save_columns(at, columns -> sums[n][f], boxes, n, column_sums_of(at.job, f, band)))}

/* A team past the last row reads the first one, or an unused part of the tile. */
INLINE Cursor at_row(Cursor at, idx k) {
    const Rows *shape = at.job.shape;
    at.active = k < shape->count;
    at.k = at.active ? k : 0;
    at.base = TILE_LANES ? k * shape->length - at.tile.first : locate(KEPT, &shape->kept, at.k);
    return at;
}

INLINE void for_each_row(const Task *task, Job job, local float *shared) {
    const Rows *shape = job.shape;
    int id = get_local_id(0), team_bits = log2_of(MEMBERS), teams = get_local_size(0) >> team_bits;
    int member = ALONG_ROWS ? id & (MEMBERS - 1) : id >> log2_of(teams);
    int team = ALONG_ROWS ? id >> team_bits : id & (teams - 1);
    /* The second launch starts with what the first one has left in the cache. */
    idx groups = get_num_groups(0) * get_num_groups(1);
    idx band = PHASE == FINISH_SPLITS ? groups - 1 - group_index() : group_index();
    idx split = LONG_ROWS ? split_off(&band, shape->splits) : 0;
    if (band >= shape->bands)
        return;

    bool banded = TILE_LANES || SUMS_COLUMNS;
    /* A work-group that sums ragged rows takes those that start alike within a vector, so that
     * each lane stays in one column. */
    int period = SUMS_COLUMNS && RAGGED ? LANES : 1;
    idx turns = banded ? shape->band : 1, pitch = teams * row_lanes() * period;
    idx first_row = (band >> log2_of(period)) * turns * pitch + (band & (period - 1));
    idx k = first_row + team * row_lanes() * period;
    Cursor at = {job, {shared, 0, 0, 0}};
    at.step = split * shape->split_steps + member;
    at.end = min((split + 1) * shape->split_steps, shape->steps);
    if (TILE_LANES) {
        at.tile.pitch = turns * teams * shape->length;
        at.tile.first = band * at.tile.pitch;
        at.tile.size = min((idx)at.tile.pitch, shape->span - at.tile.first);
        fill_tile(job, at.tile);
    }
    local float *boxes = shared + SOURCES * at.tile.pitch;

    Columns columns = {0};
    Chunk next_chunk = LOOKS_AHEAD ? load_chunk(at_row(at, k), false) : (Chunk){0};
    Row next_row = enter(task, at_row(at, k).k, row_lanes());
    for (idx turn = 0; turn < turns; turn++, k += pitch) {
        at = at_row(at, k);
        Cursor loaded = LOOKS_AHEAD && turn + 1 < turns ? at_row(at, k + pitch) : at;
        Chunk chunk = load_next_chunk(loaded, member);
        Row row = enter(task, loaded.k, row_lanes());
        take_row(task, LOOKS_AHEAD ? next_row : row, at, LOOKS_AHEAD ? next_chunk : chunk, &columns,
                 boxes, member, split, turn);
        next_chunk = chunk;
        next_row = row;
        if (!banded)
            break;
    }
    if (TILE_LANES)
        drain_tile(job, at.tile);
#if COLUMN_FIELDS
    at = RAGGED ? at_row(at, first_row) : at;
    if (SUMMED_COLUMNS > 0)
        save_field(at, &columns, 0, boxes, band);
    if (SUMMED_COLUMNS > 1)
        save_field(at, &columns, 1, boxes, band);
#endif
}
