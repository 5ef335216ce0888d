/* A team of work-items holds a row, or a vector of rows, in registers, so memory is read once. Of a
 * longer row it holds the last chunk, and reads the others again, latest first, from the cache or
 * from its tile. */
#pragma once

#include "row_tile.h"
#include "team.h"
#if __CUDA_ARCH__ >= 800
#include "arch/sm80/maxima.h"
#endif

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
    local uchar *memory;
    idx k, base;   /* in a tile, the base is within that */
    idx step, end; /* its first vector of the chunk at hand, and the end of the split */
    Staged staged;
    int active; /* Intel's compiler would keep the padding after a bool in memory */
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

/* Ragged rows start anywhere. Aligned vectors cover each, and the lanes outside it are masked. In a
 * tile their lanes move one by one, so only the last vector needs a mask. */
INLINE Place find_place(Cursor at, int n) {
    const Rows *shape = at.job.shape;
    idx step = is_wanted(at, n) ? at.step + n * MEMBERS : 0;
    Place place = {at.k, ALONG_ROWS ? step * LANES : step, 0, LANES, -1};
    if (TILE_TEAMS) {
        place.offset = at.base + place.j * LANE_STEP;
        int left = TINY_LENGTH ? TINY_LENGTH - n * LANES : shape->length - place.j;
        place.valid = RAGGED && (LONG_ROWS || n >= HELD - 1) ? LANE_IDS < left : -1;
        return place;
    }
    if (!RAGGED) {
        place.offset = at.base + locate(REDUCED, &shape->reduced, place.j);
        return place;
    }
    place.j -= at.base & (LANES - 1);
    place.offset = at.base + place.j;
    if (LONG_ROWS || n >= HELD - 2) {
        int left = min(shape->length - place.j, (idx)LANES);
        place.offset -= left > 0 ? 0 : LANES;
        place.valid = LANE_IDS < left;
    }
    if (n == 0)
        place.valid &= LANE_IDS >= (int)max(-place.j, (idx)0);
    return place;
}

/* A chunk that will be read again is only `scanned`, and may lack sources that no look needs. */
INLINE uvec load_words(Cursor at, int n, int s, bool scanned) {
    Place place = find_place(at, n);
    Tensor t = s ? at.job.srcs[1] : at.job.srcs[0];
    if (scanned && !IS_SUMMED(s))
        return 0;
    if (STRIDED_LANES)
        return read_planes(t, place);
    if (TILE_TEAMS)
        return read_tile(at.memory + (s ? at.staged.second : at.staged.first), type_of(t.traits),
                         place);
    bool streamed = !scanned && access_of(t.traits) == STREAMED;
    return stream_in(streamed, address_of(t, place.offset), size_of(type_of(t.traits)) * LANES);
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
    int type = TILE_TEAMS && RAGGED ? F32 : type_of(traits);
    uint zero = size_of(type) < 4 ? (uint)at.job.shape->lanes.ahead * look : 0;
    if (type != BF16)
        return decode(type, unpack(size_of(type), words ^ zero));
    uvec bits;
    bits.even = words.lo * (0x10000 + zero);
    bits.odd = words.lo & (0xffff0000 + zero);
    return as_vec(bits);
}

INLINE Values values_of(Cursor at, const Chunk *chunk, int n, int look) {
    Values values = {{unpacked(at, SRC0, chunk->words[n][0], look)}};
#if SOURCES > 1
    values.of[1] = unpacked(at, SRC1, chunk->words[n][1], look);
#endif
    return values;
}

#ifdef HAS_PIVOT
/* NVIDIA's GPUs compare the 16-bit values of a row's whole vectors in pairs, as they lie. Long rows
 * lack the registers for that. */
INLINE bool compares_pairs(int n) {
#if defined(PIVOT_IS_MAXIMUM) && __CUDA_ARCH__ >= 800
    bool is_whole = RAGGED ? !TILE_TEAMS && n > 0 && n < HELD - 2 : n < HELD;
    return size_of(type_of(SRC0)) == 2 && is_whole && !LONG_ROWS;
#else
    return false;
#endif
}

INLINE Acc find_pivot(Cursor at, const Chunk *chunk) {
    Acc acc = identity();
    EACH_HELD(if (!compares_pairs(n) && is_wanted(at, n)) acc =
                  scan_for_pivot(acc, values_of(at, chunk, n, 0), find_place(at, n).valid))
#if defined(PIVOT_IS_MAXIMUM) && __CUDA_ARCH__ >= 800
    /* A vector that is not wanted repeats the row's first, which changes no maximum of the row. */
    uvec peaks = RAGGED ? chunk->words[1][0] : chunk->words[0][0];
    UNROLLED(n, MAX_HELD - 1, MAX_HELD) {
        UNROLLED(pair, WIDTH / 2, compares_pairs(n + 1) ? (LANES + 1) / 2 : 0)
            peaks[pair] = max_of_pairs(type_of(SRC0), peaks[pair], chunk->words[n + 1][0][pair]);
    }
    if (compares_pairs(RAGGED != 0))
        acc = scan_for_pivot(acc, (Values){{unpacked(at, SRC0, peaks, 0)}}, -1);
#endif
    return choose_pivot(acc);
}
#endif

INLINE Acc summarize(const Task *task, Row row, Cursor at, const Chunk *chunk) {
    Acc acc = identity();
#ifdef HAS_PIVOT
    acc = find_pivot(at, chunk);
#endif
    EACH_HELD(if (is_wanted(at, n)) acc =
                  accumulate(task, row, acc, values_of(at, chunk, n, 1), find_place(at, n)))
    return uniform(close_chunk(acc));
}

INLINE void rewrite(const Task *task, Row row, Cursor at, const Chunk *chunk, Columns *columns,
                    int n) {
    if (!(at.active && is_wanted(at, n)))
        return;
    Place place = find_place(at, n);
    Output output = emit(task, row, values_of(at, chunk, n, 2), place);
    UNROLLED(f, COLUMN_FIELDS, SUMMED_COLUMNS)
        columns->sums[n][f] += output.columns[f];
    if (STRIDED_LANES)
        write_planes(at.job.dst, place, output.dst);
    else if (TILE_TEAMS)
        write_tile(at.memory + at.staged.dst, type_of(DST), place, output.dst);
    else
        store_masked(at.job.dst, place.offset, place.valid, output.dst);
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
                     local float *boxes, int member, idx split, int *merges) {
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
        acc = merge_team(acc, boxes, MEMBERS, (*merges)++);

    bool leads = at.active && member == 0;
    vec unit = unit_for(task, acc);
    bool is_out = at.active & any_lane(unit != 1.0f, row_lanes());
    if (RESCALES && RARELY(any_in_step(is_out, member, MEMBERS))) {
        unit = from_leader(ALONG_ROWS ? unit.s0 : unit, boxes, MEMBERS);
        acc = merge_team(summarize_again(task, row, at, first, member, unit), boxes, MEMBERS,
                         (*merges)++);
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
    if (TILE_TEAMS) {
        idx j = (at.step + n * MEMBERS) * LANES + (id & (TILE_TEAMS - 1));
        float total = sum_over_teams(sum, boxes);
        if ((id & (TILE_TEAMS - 1)) < LANES && j < at.job.shape->length)
            to[j] = total;
        return;
    }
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

/* A team past the last row reads the first one. */
INLINE void move_to_row(Cursor *at, idx k) {
    const Rows *shape = at->job.shape;
    at->active = k < shape->count;
    at->k = at->active ? k : 0;
    at->base = locate(KEPT, &shape->kept, at->k);
}

INLINE void for_each_row(const Task *task, Job job, local float *shared) {
    const Rows *shape = job.shape;
    int id = get_local_id(0), team_bits = log2_of(members_in_group(MEMBERS));
    int teams = TILE_TEAMS ? TILE_TEAMS : get_local_size(0) >> team_bits;
    int member = members_adjoin() ? id & (members_in_group(MEMBERS) - 1) : id >> log2_of(teams);
    int team = members_adjoin() ? id >> team_bits : id & (teams - 1);
    member += TEAM_GROUPS ? cluster_rank() << team_bits : 0;
    /* The second launch starts with what the first one has left in the cache. */
    idx groups = get_num_groups(0) * get_num_groups(1);
    idx band = PHASE == FINISH_SPLITS ? groups - 1 - group_index() : group_index();
    band = TEAM_GROUPS ? cluster_index() : band;
    idx split = LONG_ROWS && !TILE_TEAMS ? split_off(&band, shape->splits) : 0;
    if (band >= shape->bands)
        return;

    bool banded = IS_STAGED || SUMS_COLUMNS;
    /* A work-group that sums ragged rows takes those that start alike within a vector, so that
     * each lane stays in one column. */
    int period = SUMS_COLUMNS && RAGGED && !TILE_TEAMS ? LANES : 1;
    idx turns = banded ? shape->band : 1, pitch = teams * row_lanes() * period;
    idx first_row = (band >> log2_of(period)) * turns * pitch + (band & (period - 1));
    idx k = first_row + team * row_lanes() * period;
    Cursor at = {job, (local uchar *)shared};
    at.step = split * shape->split_steps + member;
    at.end = min((split + 1) * shape->split_steps, shape->steps);
    Tiles tiles = first_tiles(job, at.memory, band);
    local float *boxes = shared + (TILE_TEAMS ? shape->tiles.boxes_start : 0);
    int merges = 0;
    start_team(boxes);

    Columns columns = {0};
    bool loads_ahead = LOOKS_AHEAD && !TILE_TEAMS;
    move_to_row(&at, k);
    Chunk next_chunk = loads_ahead ? load_chunk(at, false) : (Chunk){0};
    Row next_row = enter(task, at.k, row_lanes());
    for (idx turn = 0; turn < turns; turn++, k += pitch) {
        move_to_row(&at, k);
        if (IS_STAGED) {
            if (!begin_turn(job, &tiles, SUMS_COLUMNS && turn + shape->tiles.turns < turns))
                break;
            at.staged = tiles.staged;
            at.active = find_row(shape, &tiles, team, &at.base);
        }
        Cursor ahead = at;
        if (LOOKS_AHEAD && turn + 1 < turns)
            move_to_row(&ahead, k + pitch);
        Chunk chunk = load_next_chunk(loads_ahead ? ahead : at, member);
        Row row = enter(task, ahead.k, row_lanes());
        take_row(task, LOOKS_AHEAD ? next_row : row, at, loads_ahead ? next_chunk : chunk, &columns,
                 boxes, member, split, &merges);
        next_chunk = chunk;
        next_row = row;
        if (IS_STAGED)
            end_turn(job, &tiles);
        if (!banded)
            break;
    }
#if COLUMN_FIELDS
    if (RAGGED && !TILE_TEAMS)
        move_to_row(&at, first_row);
    if (SUMMED_COLUMNS > 0)
        save_field(at, &columns, 0, boxes, band);
    if (SUMMED_COLUMNS > 1)
        save_field(at, &columns, 1, boxes, band);
#endif
}
