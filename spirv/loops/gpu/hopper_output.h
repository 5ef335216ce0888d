/* The way of hopper_loop.h's sums to dst. Each warp takes its 16 rows, strip by strip, through
 * OUTPUT_BYTES of local memory of its own. */
#pragma once

#include "common/epilogue.h"
#include "hopper_tile.h"

/* FINISHED sums take the whole epilogue. The others need no more than a bias, eltwise post-ops and
 * one operand like dst. Those apply in the registers, which become boxes of 16-bit
 * floats. The boxes are COPIED in bulk, or else written in pieces of 16, 4 or 2 bytes. */
enum Output { FINISHED, COPIED, VECTORS, WORDS, ELEMENTS };
#define OUTPUT SPEC(15)
/* A SHORT_CHAIN has no more than the addition of that operand and then, if it RECTIFIES, a plain
 * ReLU. It needs no table. A bias goes with the column, unless it is BY_ROWS. */
enum BoxFlag { SHORT_CHAIN = 1, RECTIFIES = 2, BY_ROWS = 4 };
#define BOX_FLAGS SPEC(28)
#define BIAS_BY_ROWS (BOX_FLAGS & BY_ROWS)
/* One more than the number of the post-op with that operand, or 0. It waits in the boxes. */
#define BOXED_POST_OP SPEC(29)

#define STAGED_PITCH 36
#define LEAST_OUTPUT_BYTES 4096
#define OUTPUT_BYTES                                                                               \
    max(BOXED_POST_OP ? BLOCKS * WARP_ROWS * TILE_COLUMNS * 2 : 0, LEAST_OUTPUT_BYTES)
#define BIAS_BYTES (MAX_STRIPS * STRIP * 4)
#define BOX_ROW_BYTES box_row_bytes(TILE_COLUMNS)
#define BOX_BYTES (WARP_ROWS * BOX_ROW_BYTES)
#define PIECE_BYTES (OUTPUT == ELEMENTS ? 2 : OUTPUT == WORDS ? 4 : VECTOR_BYTES)
_Static_assert(WARP_ROWS * STAGED_PITCH * 4 <= LEAST_OUTPUT_BYTES, "a strip of sums fits");

/* `filled` is the offset of the box that is next in `memory`. `biases` is the team's. */
typedef struct {
    local uchar *memory;
    local float *biases;
    int filled;
    uint4 own_biases;
} Outlet;

/* Two squares of 16 by 16 sums. */
typedef struct {
    Numbers left, right;
} Strip;

INLINE Strip read_strip(int block, int strip) {
    Strip sums;
    EACH_LANE(n) {
        sums.left[n] = READ_SUM(block, strip * SUMS_PER_STRIP + n);
        sums.right[n] = READ_SUM(block, strip * SUMS_PER_STRIP + WIDTH + n);
    }
    return sums;
}

#define PICK(n)                                                                                    \
    case n:                                                                                        \
        if (n < MAX_BLOCKS * MAX_STRIPS && n / MAX_STRIPS < BLOCKS && n % MAX_STRIPS < STRIPS)     \
            return read_strip(n / MAX_STRIPS % MAX_BLOCKS, n % MAX_STRIPS);                        \
        break;

/* Through a jump table. NVIDIA's compiler would turn tests into the moves of all strips. */
INLINE Strip pick_strip(int block, int strip) {
    switch (block * MAX_STRIPS + strip) { EACH_OF_32(PICK) }
    return (Strip){0, 0};
}

INLINE void finish_strip(const Task *task, Tile tile, Outlet *out, int row, int column,
                         Strip sums) {
    local uint *staged = (local uint *)out->memory;
    local uint *own = staged + team_lane() / 4 * STAGED_PITCH + team_lane() % 4 * 2;
    meet_warp();
    UNROLLED(n, WIDTH, WIDTH) {
        Numbers x = n < 4 ? sums.left : sums.right;
        *(local uint2 *)(own + n % 2 * 8 * STAGED_PITCH + n / 2 * 8) =
            (uint2)(x[n % 4 * 2], x[n % 4 * 2 + 1]);
    }
    meet_warp();
    _Pragma("nounroll") for (int n = team_lane() * WIDTH; n < WARP_ROWS * STRIP;
                             n += WARP * WIDTH) {
        int down = n / STRIP, across = n % STRIP;
        const local uint4 *from = (const local uint4 *)(staged + down * STAGED_PITCH + across);
        int lanes = min(tile.columns - column - across, WIDTH);
        if (row + down < tile.rows && lanes > 0)
            finish(task, tile, row + down, column + across, lanes, (Numbers)(from[0], from[1]));
    }
}

/* Between a box and `tensor`, which lies as dst does. Neighbours take the pieces of a row, so that
 * rows of any alignment move in whole sectors. */
INLINE void move_box(const Task *task, Tile tile, local uchar *box, int row, int column,
                     global uchar *tensor, bool is_load) {
    const Epilogue *e = &task->epilogue;
    int span = min(BOX_ROW_BYTES, WARP * PIECE_BYTES), rows = WARP * PIECE_BYTES >> log2_of(span);
    int first = team_lane() * PIECE_BYTES >> log2_of(span), width = 2 * (tile.columns - column);
    _Pragma("nounroll") for (int across = team_lane() * PIECE_BYTES & (span - 1);
                             across < min(BOX_ROW_BYTES, width); across += span) {
        ushort16 elements = 0;
        UNROLLED(n, WARP_ROWS, WARP_ROWS >> log2_of(rows)) {
            int down = first + n * rows;
            local uchar *near = box + swizzled(down * BOX_ROW_BYTES + across, BOX_ROW_BYTES);
            Spot at = spot_of(task, tile, row + down, column + across / 2);
            global uchar *far = tensor + 2 * (size_t)(uidx)offset_at(e->shape, &e->layout->dst, at);
            bool exists = row + down < tile.rows;
            if (is_load && PIECE_BYTES == 2 && exists)
                elements[n] = *(const global ushort *)far;
            else if (is_load && PIECE_BYTES == 4 && exists)
                start_word_copy(near, far);
            else if (is_load && PIECE_BYTES == VECTOR_BYTES)
                start_copy(near, far, exists ? VECTOR_BYTES : 0);
            if (is_load)
                continue;
            uvec piece = 0;
            if (PIECE_BYTES == VECTOR_BYTES)
                piece.lo = *(const local uint4 *)near;
            else
                piece.s0 =
                    PIECE_BYTES == 4 ? *(const local uint *)near : *(const local ushort *)near;
            if (exists)
                write_words(far, PIECE_BYTES, piece);
        }
        /* No asynchronous copy takes a single element, but these loads at least overlap. */
        UNROLLED(n, WARP_ROWS, is_load && PIECE_BYTES == 2 ? WARP_ROWS : 0)
            *(local ushort *)(box + swizzled(n * BOX_ROW_BYTES + across, BOX_ROW_BYTES)) =
                elements[n];
    }
}

INLINE void fetch_operand(const Task *task, Tile tile, Outlet *out, int first_row) {
    const global uchar *operand = 0;
    UNROLLED(n, MAX_POST_OPS, BOXED_POST_OP)
        operand = task->epilogue.post_ops->operands[n];
    if (OUTPUT == COPIED)
        await_boxes(0);
    meet_warp();
    local uchar *box = out->memory;
    int end = min(first_row + BLOCKS * BLOCK_ROWS, tile.rows);
    _Pragma("nounroll") for (int row = first_row; row < end; row += BLOCK_ROWS) {
        _Pragma("nounroll") for (int column = 0; column < TILE_COLUMNS;
                                 column += BOX_ROW_BYTES / 2, box += BOX_BYTES)
            move_box(task, tile, box, row, column, (global uchar *)operand, true);
    }
    commit_copies();
    out->filled = 0;
}

/* Called ahead of a tile's sums, which hide the wait for these loads. */
INLINE void fetch_inputs(const Task *task, Tile tile, Outlet *out, int first_row) {
    int biases = OUTPUT == FINISHED || !has(BIAS) ? 0 : BIAS_BY_ROWS ? 2 * BLOCKS : 2;
    UNROLLED(n, 4, biases) {
        int row = BIAS_BY_ROWS ? first_row + n / 2 * BLOCK_ROWS + n % 2 * 8 + team_lane() / 4 : 0;
        int column = BIAS_BY_ROWS ? 0 : n * TEAM_SIZE + (uint)get_local_id(0) % TEAM_SIZE;
        Spot at = spot_of(task, tile, row, column);
        at.lanes = 1;
        if (row < tile.rows && column < tile.columns)
            out->own_biases[n] = read_option(&task->epilogue, BIAS, at).s0;
    }
    if (BOXED_POST_OP)
        fetch_operand(task, tile, out, first_row);
}

INLINE float4 own_biases(const Outlet *out) {
    return decode(BIAS_TYPE, out->own_biases.s01230123).lo;
}

INLINE void stage_biases(const Outlet *out, int meeting) {
    if (OUTPUT == FINISHED || !has(BIAS) || BIAS_BY_ROWS)
        return;
    meet(meeting, TEAM_SIZE);
    UNROLLED(n, 2, 2)
        out->biases[n * TEAM_SIZE + (uint)get_local_id(0) % TEAM_SIZE] = own_biases(out)[n];
    meet(meeting, TEAM_SIZE);
}

/* `place` is the work-item's row of the square in its box. */
INLINE uint4 round_square(const Task *task, const Outlet *out, int block, int column,
                          const local uchar *place, Numbers sums, bool is_short) {
    vec y = as_vec(sums);
    if (has(BIAS) && BIAS_BY_ROWS) {
        y += (block ? own_biases(out).hi : own_biases(out).lo).s00110011;
    } else if (has(BIAS)) {
        const local float2 *biases = (const local float2 *)(out->biases + column) + team_lane() % 4;
        y += (vec)(biases[0], biases[0], biases[4], biases[4]);
    }
    uvec operand = BOXED_POST_OP ? unpack(2, load_matrices(0, place, false).s01230123) : 0;
    int type = type_of(DST) == F16 ? F16 : BF16;
    if (is_short) {
        y = BOXED_POST_OP ? y + decode(type, operand) : y;
        y = BOX_FLAGS & RECTIFIES ? (y < 0.0f ? 0.0f : y) : y;
    } else {
        PostOps chain = *task->epilogue.post_ops;
        chain.is_loaded = true;
        chain.loaded_type = type;
        chain.loaded = operand;
        y = apply_post_ops(&chain, 0, WIDTH, y);
    }
    uint4 pairs;
    UNROLLED(n, 4, 4)
        pairs[n] =
            type == F16 ? pack_f16(y[2 * n], y[2 * n + 1]) : pack_bf16(y[2 * n], y[2 * n + 1]);
    return pairs;
}

INLINE void box_strip(const Task *task, const Maps *maps, Tile tile, Outlet *out, int block,
                      int row, int column, Strip sums, bool is_short) {
    const Epilogue *e = &task->epilogue;
    int start = 2 * column & (BOX_ROW_BYTES - 1);
    uint own = team_lane() % WARP_ROWS * BOX_ROW_BYTES + start + team_lane() / WARP_ROWS * 16;
    local uchar *box = out->memory + out->filled;
    local uchar *first = box + swizzled(own, BOX_ROW_BYTES);
    local uchar *second = box + swizzled(own + STRIP, BOX_ROW_BYTES);
    uint4 left = round_square(task, out, block, column, first, sums.left, is_short);
    uint4 right = round_square(task, out, block, column + STRIP / 2, second, sums.right, is_short);
    if (start == 0 && !BOXED_POST_OP) {
        if (OUTPUT == COPIED)
            await_boxes((LEAST_OUTPUT_BYTES >> log2_of(BOX_BYTES)) - 1);
        meet_warp();
    }
    store_matrices(shared_address(first), left);
    store_matrices(shared_address(second), right);
    if (start + 2 * STRIP < BOX_ROW_BYTES)
        return;
    if (OUTPUT == COPIED)
        publish_stores();
    meet_warp();
    column -= start / 2;
    if (OUTPUT != COPIED) {
        move_box(task, tile, box, row, column, e->dst, false);
    } else if (is_elected()) {
        int matrix = batch_offset(e->shape, &maps->dst, tile.batch);
        store_box(tiled_box(DST_MAP, tile.column + column, tile.row + row, matrix),
                  shared_address(box));
    }
    out->filled = (out->filled + BOX_BYTES) & (BOXED_POST_OP ? -1 : LEAST_OUTPUT_BYTES - 1);
}

/* A bulk copy takes its time even over a box that lies outside dst. Those of an operand have their
 * places, though. */
INLINE bool is_needed(Tile tile, int column) {
    return BOXED_POST_OP || (column & -(BOX_ROW_BYTES / 2)) < tile.columns;
}

/* The warp's rows start at `first_row`. Only the shortest epilogue is fit to stand
 * once for each strip. */
INLINE void write_out(const Task *task, const Maps *maps, Tile tile, Outlet *out, int first_row) {
    if (BOXED_POST_OP) {
        await_copies(0);
        meet_warp();
    }
    if (OUTPUT == COPIED && BOX_FLAGS & SHORT_CHAIN) {
        UNROLLED(block, MAX_BLOCKS, BLOCKS) {
            int row = first_row + block * BLOCK_ROWS;
            UNROLLED(n, MAX_STRIPS, STRIPS) {
                if (row < tile.rows && is_needed(tile, n * STRIP))
                    box_strip(task, maps, tile, out, block, row, n * STRIP, read_strip(block, n),
                              true);
            }
        }
        return;
    }
    int end = min(first_row + BLOCKS * BLOCK_ROWS, tile.rows);
    _Pragma("nounroll") for (int row = first_row, block = 0; row < end;
                             row += BLOCK_ROWS, block++) {
        _Pragma("nounroll") for (int column = 0; column < TILE_COLUMNS && is_needed(tile, column);
                                 column += STRIP) {
            Strip sums = pick_strip(block, (uint)column / STRIP);
            if (OUTPUT == FINISHED)
                finish_strip(task, tile, out, row, column, sums);
            else
                box_strip(task, maps, tile, out, block, row, column, sums, BOX_FLAGS & SHORT_CHAIN);
        }
    }
}
