/* A product on Hopper. One work-item copies slices of the factors into a ring of STAGES buffers in
 * local memory, and teams multiply them from there. The copies run on into the next tile while the
 * teams write one out.
 *
 * Beside what product.h lists, a kernel defines its `Maps` and these, by places in the tile:
 *
 *   Box src_box(task, maps, tile, line, k)
 *   Box weights_box(task, maps, tile, line, k)
 *   Spot spot_of(task, tile, row, column)
 *
 * Its Maps has `dst`, the strides to a matrix along the third axis of the map DST_MAP. If its
 * DIAGONAL holds, a step of the weights is a square, and only the smaller ones on its diagonal
 * count.
 */
#pragma once

#include "arch/sm75/launch.h"
#include "hopper_output.h"

#define OPERAND_TYPE SPEC(1)
#define STAGES SPEC(11)
/* Set to fetch the weights of the first tiles into the cache while the launch before still runs. */
#define PREFETCHES SPEC(2)

/* Of the depth, in one stage: the most, or a half or a quarter of that. */
#define STEP_BYTES SPEC(27)
#define MAX_STEP_BYTES 128
/* Bit 0 for src and bit 1 for the weights: set if its boxes go across only one strip. */
#define NARROW SPEC(30)
#define STEP_DEPTH (STEP_BYTES >> log2_of(size_of(OPERAND_TYPE)))
#define STAGE_BYTES ((TILE_ROWS + TILE_COLUMNS) * STEP_BYTES)
#define WARPS_IN_TEAM (TEAM_SIZE / WARP)

/* The work-group's barriers, one of each kind for each team. */
enum Meeting { BIASES_MEETING = 1, TURN_MEETING = 3 };

/* Each stage has a barrier that tells when it is `full`, and one for when it is `empty` again. */
typedef struct {
    uint data, full, empty;
    uint stage, parity;
} Ring;

/* A factor's part of a stage: one box whose rows are lines, or several that lie `across` them. */
typedef struct {
    int offset, lines;
    bool is_across, is_shared, is_src;
} Slice;

INLINE Slice src_slice(void) {
    return (Slice){0, TILE_ROWS, SRC_ACROSS, false, true};
}

INLINE Slice weights_slice(void) {
    return (Slice){TILE_ROWS * STEP_BYTES, TILE_COLUMNS, WEIGHTS_ACROSS, CLUSTER};
}

INLINE int row_bytes_of(Slice s) {
    return !s.is_across ? STEP_BYTES : NARROW >> !s.is_src & 1 ? 2 * STRIP : box_row_bytes(s.lines);
}

INLINE int box_lines_of(Slice s) {
    return s.is_across ? row_bytes_of(s) / 2 : s.lines;
}

INLINE void advance(Ring *ring) {
    bool wraps = ring->stage + 1 == STAGES;
    ring->stage = wraps ? 0 : ring->stage + 1;
    ring->parity ^= wraps;
}

INLINE uint steps_of(Tile tile) {
    return (tile.end - tile.first + STEP_DEPTH - 1) >> log2_of(STEP_DEPTH);
}

/* Without a `ring` it only prefetches. */
INLINE void load_slice(const Task *task, const Maps *maps, Tile tile, idx k, Slice s,
                       const Ring *ring) {
    int lines = box_lines_of(s), rows = s.is_across ? STEP_DEPTH : lines;
    int own_row = s.is_shared ? cluster_rank() * (rows / PAIR) : 0;
    UNROLLED(n, MAX_STRIPS, MAX_STRIPS) {
        if (n * lines >= s.lines)
            continue;
        int line = n * lines + (s.is_across ? 0 : own_row);
        idx depth = k + (s.is_across ? own_row : 0);
        Box box = s.is_src ? src_box(task, maps, tile, line, depth)
                           : weights_box(task, maps, tile, line, depth);
        int offset = s.offset + n * lines * STEP_BYTES + own_row * row_bytes_of(s);
        if (ring)
            load_box(box, ring->data + ring->stage * STAGE_BYTES + offset,
                     ring->full + ring->stage * BARRIER_BYTES, s.is_shared);
        else
            prefetch_box(box);
    }
}

INLINE void prefetch_start(const Task *task, const Maps *maps, Tile tile) {
    prefetch_map(src_box(task, maps, tile, 0, 0).map);
    prefetch_map(weights_box(task, maps, tile, 0, 0).map);
    if (OUTPUT == COPIED)
        prefetch_map(DST_MAP);
    idx end = PREFETCHES && tile.row == 0 ? tile.end : 0;
    _Pragma("nounroll") for (idx k = tile.first; k < end; k += STEP_DEPTH)
        load_slice(task, maps, tile, k, weights_slice(), 0);
}

INLINE void load_tiles(const Task *task, const Maps *maps, const Tiling *tiling, Ring ring) {
    _Pragma("nounroll") for (idx index = first_tile(); index < tiling->count;
                             index += tile_step()) {
        Tile tile = own_tile(tiling, index);
        _Pragma("nounroll") for (idx k = tile.first; k < tile.end; k += STEP_DEPTH) {
            await_phase(ring.empty + ring.stage * BARRIER_BYTES, ring.parity ^ 1);
            arrive_expecting(ring.full + ring.stage * BARRIER_BYTES, STAGE_BYTES);
            load_slice(task, maps, tile, k, weights_slice(), &ring);
            load_slice(task, maps, tile, k, src_slice(), &ring);
            advance(&ring);
        }
    }
    /* The other work-group's arrivals must still find this one's barriers. Only these tell that
     * they have landed, which a meeting that orders no accesses does not. */
    _Pragma("nounroll") for (int n = 0; CLUSTER && n < STAGES; n++, advance(&ring))
        await_phase(ring.empty + ring.stage * BARRIER_BYTES, ring.parity ^ 1);
}

/* Of the slice's lines from `line` on, for instruction `n` of a step. */
INLINE ulong describe(Slice s, uint stage, int line, int n) {
    int row_bytes = row_bytes_of(s);
    int step = s.is_across ? INSTRUCTION_BYTES / 2 * row_bytes : INSTRUCTION_BYTES;
    int box_bytes = s.is_across ? box_lines_of(s) * STEP_BYTES : 0;
    return describe_rows(stage, row_bytes, box_bytes) +
           (s.offset + line * STEP_BYTES + n * step) / 16;
}

INLINE void release(const Ring *ring, uint stage) {
    uint barrier = ring->empty + stage * BARRIER_BYTES;
    if (CLUSTER && team_lane() < PAIR)
        arrive_at(barrier, team_lane());
    if (!CLUSTER && team_lane() == 0)
        arrive(barrier);
}

/* Leaves the last step running, and returns its stage. A tile of fewer than BLOCK_ROWS rows takes
 * what follows them for the rest, whose sums nobody reads. */
INLINE uint multiply_tile(Ring *ring, uint steps, int first_row) {
    uint previous = 0;
    _Pragma("nounroll") for (uint step = 0; step < steps; step++) {
        await_phase(ring->full + ring->stage * BARRIER_BYTES, ring->parity);
        uint stage = ring->data + ring->stage * STAGE_BYTES;
        begin_multiplying();
        UNROLLED(n, MAX_STEP_BYTES / INSTRUCTION_BYTES, STEP_BYTES / INSTRUCTION_BYTES) {
            UNROLLED(block, MAX_BLOCKS, BLOCKS) {
                ulong src =
                    describe(src_slice(), stage + first_row * STEP_BYTES, block * BLOCK_ROWS, n);
                ulong weights = describe(weights_slice(), stage, DIAGONAL ? n * SQUARE : 0, n);
                if (DIAGONAL)
                    multiply_square(block, n, OPERAND_TYPE, src, weights, step > 0);
                else
                    multiply_block(block, TILE_COLUMNS, OPERAND_TYPE, src, weights,
                                   n > 0 || step > 0);
            }
        }
        commit_multiplying();
        AWAIT_MULTIPLYING(1);
        if (step > 0)
            release(ring, previous);
        previous = ring->stage;
        advance(ring);
    }
    return previous;
}

INLINE void skip(Ring *ring, uint steps) {
    uint place = ring->stage + steps;
    ring->stage = place % (uint)STAGES;
    ring->parity ^= place / (uint)STAGES & 1;
}

INLINE void multiply_tiles(const Task *task, const Maps *maps, const Tiling *tiling, Ring ring,
                           Outlet out, int warp) {
    int team = warp / WARPS_IN_TEAM, first_row = TAKES_TURNS ? 0 : team * TEAM_ROWS, turn = 0;
    _Pragma("nounroll") for (idx index = first_tile(); index < tiling->count;
                             index += tile_step(), turn ^= 1) {
        Tile tile = own_tile(tiling, index);
        if (TAKES_TURNS && turn != team) {
            skip(&ring, steps_of(tile));
            continue;
        }
        int own_row = first_row + warp % WARPS_IN_TEAM * WARP_ROWS;
        fetch_inputs(task, tile, &out, own_row);
        /* A barrier's parity cannot tell this team's phase from one that is two earlier. */
        if (TAKES_TURNS && index != first_tile())
            meet(TURN_MEETING + team, 2 * TEAM_SIZE);
        uint last = multiply_tile(&ring, steps_of(tile), first_row);
        if (TAKES_TURNS && index + tile_step() < tiling->count)
            pass_by(TURN_MEETING + (team ^ 1), 2 * TEAM_SIZE);
        stage_biases(&out, BIASES_MEETING + team);
        AWAIT_MULTIPLYING(0);
        release(&ring, last);
        write_out(task, maps, tile, &out, own_row);
    }
    /* Local memory must outlast the copies that read it. */
    if (OUTPUT == COPIED)
        await_boxes(0);
}

/* After its teams, the work-group has a warp for the copies. */
INLINE void multiply(const Task *task, const Maps *maps, const Tiling *tiling,
                     local uchar *shared) {
    declare_sums();
    int warp = warp_number(), warps = TEAMS * WARPS_IN_TEAM;
    local uchar *outputs = shared + STAGES * STAGE_BYTES, *biases = outputs + warps * OUTPUT_BYTES;
    uint full = (uint)(size_t)(biases + TEAMS * BIAS_BYTES);
    Ring ring = {(uint)(size_t)shared, full, full + STAGES * BARRIER_BYTES};
    if (warp == 0 && is_elected()) {
        for (int stage = 0; stage < STAGES; stage++) {
            start_barrier(ring.full + stage * BARRIER_BYTES, 1);
            start_barrier(ring.empty + stage * BARRIER_BYTES,
                          TEAMS_IN_TILE * WARPS_IN_TEAM * max(CLUSTER, 1));
        }
        publish_barriers();
    }
    if (warp == warps && is_elected())
        prefetch_start(task, maps, own_tile(tiling, first_tile()));
    barrier(CLK_LOCAL_MEM_FENCE);
    if (CLUSTER)
        meet_cluster();
    await_previous_launch();

    if (warp == warps) {
        if (is_elected())
            load_tiles(task, maps, tiling, ring);
        meet_warp();
    } else {
        Outlet out = {outputs + warp * OUTPUT_BYTES,
                      (local float *)(biases + warp / WARPS_IN_TEAM * BIAS_BYTES)};
        multiply_tiles(task, maps, tiling, ring, out, warp);
    }
}
