/* The steps of a recurrent layer on a GPU. A work-group has some sequences of one direction, and
 * one tile of units or all. Each of its teams multiplies TEAM_UNITS units of all gates by a few
 * rows over a part of the depth, straight from memory, and the parts meet in local memory. The
 * weights are rnn_pack's. A unit, from units/rnn_*.h, defines Sums, add_chunk and unload. */
#pragma once

#ifdef __NVPTX__
#include "arch/sm75/far_loads.h"
#include "arch/sm75/launch.h"
#else
#define load_from_afar(address) (*(const global uint4 *)(address))
#define await_previous_launch()
#endif

/* Powers of two. The other teams lie side by side along the units. */
#define DEPTH_TEAMS SPEC(2)
#define ROW_TEAMS SPEC(3)
/* The chunks that a team has in flight. */
#define CHUNKS SPEC(8)
/* The most gates of the launch's phases. */
#define GATE_COUNT SPEC(9)
/* Set if the first weights are loaded while the launch before, which must not write them, ends. */
#define STARTS_EARLY SPEC(10)
/* Set if there are registers to hold what finishing needs during the product. */
#define GATHERS_EARLY SPEC(11)

#define MAX_CHUNKS 4
#define TEAMS (GROUP_SIZE / TEAM_SIZE)
#define TEAM_ROWS (ROW_LOADS * LOAD_ROWS)
#define TEAM_SUMS (GATE_COUNT * TEAM_ROWS * TEAM_UNITS)
#define TILE_UNITS (TEAM_UNITS * TEAMS >> log2_of(DEPTH_TEAMS * ROW_TEAMS))
#define GATE_BYTES (TEAM_UNITS * CHUNK_BYTES)

/* Where a work-item reads, in the first chunk. What lies past the layer repeats its last. */
typedef struct {
    const global uchar *weights, *rows[MAX_ROW_LOADS];
    idx chunks;
    int gates;
} Sources;

INLINE int gates_of(const Task *task, int phase) {
    return PHASES == 3 ? OF_PHASE(task->p, phase, gates) : GATE_COUNT;
}

INLINE Sources sources_of(const Task *task, Place tile, int rows) {
    const Params *p = task->p;
    int lane = team_lane(), across = team_number() >> log2_of(DEPTH_TEAMS);
    Sources from = {.chunks = OF_PHASE(p, tile.phase, depth), .gates = gates_of(task, tile.phase)};
    idx blocks = (OF_PHASE(p, tile.phase, units) + TEAM_UNITS - 1) >> log2_of(TEAM_UNITS);
    idx block = (tile.unit >> log2_of(TEAM_UNITS)) + (across >> log2_of(ROW_TEAMS));
    size_t first = (tile.direction * blocks + min(block, blocks - 1)) * from.chunks * from.gates;
    const global uchar *of_first = task->weights[0], *of_second = task->weights[1];
    from.weights = (tile.phase ? of_second : of_first) + first * GATE_BYTES + lane * VECTOR_BYTES;

    const global uchar *operand =
        operand_of(task, tile.direction, tile.phase, operand_step(tile.phase, tile.step)) +
        lane % (CHUNK_BYTES / VECTOR_BYTES) * VECTOR_BYTES;
    UNROLLED(i, MAX_ROW_LOADS, ROW_LOADS) {
        int row =
            (across & (ROW_TEAMS - 1)) * TEAM_ROWS + i * LOAD_ROWS + lane / (TEAM_SIZE / LOAD_ROWS);
        size_t offset = (tile.row + min(row, rows - 1)) * OF_PHASE(p, tile.phase, operand.row);
        from.rows[i] = operand + offset * size_of(STATE_TYPE);
    }
    return from;
}

INLINE idx own_chunk(idx first, int n) {
    return first + n * DEPTH_TEAMS + (team_number() & (DEPTH_TEAMS - 1));
}

INLINE uint4 load_if(bool is_there, bool is_early, const global uchar *address) {
    uint4 words = 0;
    if (is_there)
        words = is_early ? load_from_afar(address) : *(const global uint4 *)address;
    return words;
}

INLINE void load_weights(const Sources *from, idx chunk, bool is_early, Weights to) {
    const global uchar *address = from->weights + (size_t)(chunk * from->gates) * GATE_BYTES;
    UNROLLED(gate, MAX_GATES, GATE_COUNT)
        UNROLLED(n, WEIGHT_LOADS, WEIGHT_LOADS)
            to[gate][n] = load_if(chunk < from->chunks && gate < from->gates, is_early,
                                  address + gate * GATE_BYTES + n * TEAM_SIZE * VECTOR_BYTES);
}

INLINE void load_rows(const Sources *from, idx chunk, Rows to) {
    UNROLLED(i, MAX_ROW_LOADS, ROW_LOADS)
        to[i] = load_if(chunk < from->chunks, false, from->rows[i] + (size_t)chunk * CHUNK_BYTES);
}

/* `weights` come with the first chunks. */
INLINE void multiply_tile(const Sources *from, Weights weights[MAX_CHUNKS], local uchar *shared) {
    Team team = join_team(shared);
    Sums sums = {0};
    _Pragma("nounroll") for (idx first = 0; first < from->chunks; first += CHUNKS * DEPTH_TEAMS) {
        Rows rows[MAX_CHUNKS];
        REPEATED(n, MAX_CHUNKS, CHUNKS, load_rows(from, own_chunk(first, n), rows[n]))
        REPEATED(n, MAX_CHUNKS, CHUNKS, {
            add_chunk(team, GATE_COUNT, weights[n], rows[n], &sums);
            load_weights(from, own_chunk(first, CHUNKS + n), false, weights[n]);
        })
    }
    local float *staged = (local float *)(shared + UNIT_BYTES) + team_number() * TEAM_SUMS;
    UNROLLED(gate, MAX_GATES, GATE_COUNT)
        unload(&sums, gate, staged + gate * TEAM_ROWS * TEAM_UNITS);
    barrier(CLK_LOCAL_MEM_FENCE);
}

/* Adds up the teams' parts, in their order. */
INLINE void collect(const local uchar *shared, int item, vec sums[MAX_GATES]) {
    int row = item >> log2_of(TILE_UNITS), unit = item & (TILE_UNITS - 1);
    int across = unit / TEAM_UNITS * ROW_TEAMS + (row >> log2_of(TEAM_ROWS));
    const local float *staged = (const local float *)(shared + UNIT_BYTES) +
                                across * DEPTH_TEAMS * TEAM_SUMS +
                                staged_place(row & (TEAM_ROWS - 1), unit % TEAM_UNITS);
    UNROLLED(gate, MAX_GATES, GATE_COUNT) {
        float total = 0.0f;
        UNROLLED(part, TEAMS, DEPTH_TEAMS)
            total += staged[part * TEAM_SUMS + gate * TEAM_ROWS * TEAM_UNITS];
        sums[gate] = total;
    }
}

INLINE Place place_of(Place tile, int item) {
    tile.row += item >> log2_of(TILE_UNITS);
    tile.unit += item & (TILE_UNITS - 1);
    return tile;
}

/* The launch before may still be running until the weights are on their way. Each work-item then
 * loads what its next unit needs before it finishes one. */
INLINE void run_tile(const Task *task, Place tile, int rows, idx end, local uchar *shared) {
    idx step = operand_step(tile.phase, tile.step);
    bool multiplies = !SUMS_GIVEN && is_step(task, step);
    Sources from = sources_of(task, tile, rows);
    Weights weights[MAX_CHUNKS];
    if (multiplies) {
        REPEATED(n, MAX_CHUNKS, CHUNKS,
                 load_weights(&from, own_chunk(0, n), STARTS_EARLY, weights[n]))
    }
    if (STARTS_EARLY)
        await_previous_launch();

    int item = get_local_id(0), items = place_of(tile, item).unit < end ? rows * TILE_UNITS : 0;
    Inputs next = {0};
    if (GATHERS_EARLY && item < items)
        next = gather(task, place_of(tile, item));
    if (multiplies)
        multiply_tile(&from, weights, shared);
    _Pragma("nounroll") for (; item < items; item += GROUP_SIZE) {
        Place at = place_of(tile, item);
        Inputs in = next;
        if (!GATHERS_EARLY || item + GROUP_SIZE < items)
            next = gather(task, place_of(tile, item + GATHERS_EARLY * GROUP_SIZE));
        if (!GATHERS_EARLY)
            in = next;
        vec sums[MAX_GATES] = {0.0f, 0.0f, 0.0f, 0.0f};
        if (is_step(task, step)) {
            if (SUMS_GIVEN)
                get_given_sums(task, at, sums);
            else
                collect(shared, item, sums);
        }
        finish(task, at, in, sums);
        at.step += step_of_turn(task, 1) - step_of_turn(task, 0);
        UNROLLED(part, MAX_GATES, GATHERS_EARLY && is_step(task, at.step) ? MAX_GATES : 0)
            expect(task, at, part);
    }
}

INLINE void recur(const Task *task, Turns turns, local uchar *shared) {
    if (!STARTS_EARLY)
        await_previous_launch();
    Share own = share_of_group(task->p, turns);
    if (own.rows <= 0)
        return;
    _Pragma("nounroll") for (idx turn = turns.first; turn < turns.end; turn++) {
        _Pragma("nounroll") for (int n = 0; n < 1 + (PHASES == 3); n++) {
            Place tile = {own.direction, step_of_turn(task, turn), own.row, 0, nth_phase(n), 1};
            idx share = OF_PHASE(task->p, tile.phase, share);
            tile.unit = own.part * share;
            idx end = min(tile.unit + share, OF_PHASE(task->p, tile.phase, units));
            _Pragma("nounroll") for (; tile.unit < end; tile.unit += TILE_UNITS) {
                run_tile(task, tile, own.rows, end, shared);
                /* Such a launch has one tile for each work-group. */
                if (STARTS_EARLY)
                    return;
                barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
            }
        }
    }
}
