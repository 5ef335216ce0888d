/* A product on a GPU. A work-group keeps a tile's sums in registers, while slices of the factors
 * pass through STAGES buffers in local memory. The sums leave through local memory too, so that
 * stores are whole and the epilogue stands once, whatever the unit.
 *
 * A header of units/ comes first, and defines:
 *
 *   Sums, start_sums(sums, memory)     at 0, with UNIT_BYTES of local memory to itself
 *   multiply_slices(sums, src, weights)
 *                                      with asynchronous copies, for one of ROUNDS parts of them
 *   PASS_ROWS, MAX_PASSES
 *   unload(sums, pass, to, pitch)      writes that many rows of the tile, `pitch` words apart */
#pragma once

#include "slice_copy.h"

#define STAGES SPEC(11)

/* Words after each row of sums. */
#define SUMS_PADDING 8

INLINE void write_out(const Task *task, Tile tile, const Sums *sums, local uint *staged) {
    int pitch = TILE_COLUMNS + SUMS_PADDING;
    _Pragma("nounroll") for (int pass = 0; pass * PASS_ROWS < tile.rows; pass++) {
        barrier(CLK_LOCAL_MEM_FENCE);
        REPEATED(n, MAX_PASSES, TILE_ROWS >> log2_of(PASS_ROWS),
                 if (n == pass) unload(sums, n, staged, pitch));
        barrier(CLK_LOCAL_MEM_FENCE);
        int count = min(PASS_ROWS, tile.rows - pass * PASS_ROWS) * TILE_COLUMNS;
        _Pragma("nounroll") for (int n = get_local_id(0) * LANES; n < count;
                                 n += GROUP_SIZE * LANES) {
            int row = n >> log2_of(TILE_COLUMNS), column = n & (TILE_COLUMNS - 1);
            const local uint4 *from = (const local uint4 *)(staged + row * pitch + column);
            Numbers x = (Numbers)(from[0], LANES > 4 ? from[1] : 0);
            if (column < tile.columns)
                finish(task, tile, pass * PASS_ROWS + row, column,
                       min(tile.columns - column, LANES), x);
        }
    }
}

INLINE Slice in_stage(Slice s, int offset) {
    s.data += offset;
    return s;
}

#ifdef HAS_ASYNC_COPIES
/* Started all at once, the copies for depth `k` would hold up every warp while the unit idles. */
INLINE void multiply_and_copy(Sums *sums, Source src, Source weights, Slice a, Slice b, int used,
                              int filled, idx k) {
    EACH_FRAGMENT(n, MAX_ROUNDS, ROUNDS) {
        multiply_slices(sums, in_stage(a, used), in_stage(b, used), n);
        if (is_copied(src.factor, a) && is_copied(weights.factor, b)) {
            copy_chunks(src, in_stage(a, filled), k, n, ROUNDS);
            copy_chunks(weights, in_stage(b, filled), k, n, ROUNDS);
        }
    }
}
#endif

INLINE void multiply(const Task *task, const Tiling *tiling, local uchar *shared) {
    Tile tile = tile_of_group(tiling);
    if (tile.rows <= 0)
        return;
    Source src = {src_factor(task, tile.batch), tile.row, tile.rows, tile.end};
    Source weights = {weights_factor(task, tile.batch), tile.column, tile.columns, tile.end};
    Sums sums;
    start_sums(&sums, shared);
    shared += UNIT_BYTES;
    Slice a = {shared, TILE_ROWS, BY_LINES & 1};
    Slice b = {shared + bytes_of(a), TILE_COLUMNS, BY_LINES & 2};
    int stage_bytes = bytes_of(a) + bytes_of(b), lead = (STAGES - 1) * STEP_DEPTH;
#ifdef GATHERED_FACTORS
    Share src_lines[MAX_COPIED_CHUNKS], weights_lines[MAX_COPIED_CHUNKS];
    share_lines(&src, a, src_lines);
    share_lines(&weights, b, weights_lines);
#endif

    /* The buffer that is filled for depth `k` was multiplied a step before. */
    int filled = 0;
    _Pragma("nounroll") for (idx k = tile.first; k < tile.end + lead; k += STEP_DEPTH) {
        int used = filled + stage_bytes == STAGES * stage_bytes ? 0 : filled + stage_bytes;
#ifdef HAS_ASYNC_COPIES
        await_copies(STAGES - 2);
#endif
        barrier(CLK_LOCAL_MEM_FENCE);
        Held held_src, held_weights;
        bool multiplies = k >= tile.first + lead;
        bool spreads = is_copied(src.factor, a) && is_copied(weights.factor, b);
        if (k < tile.end && !(multiplies && spreads)) {
            start_filling(src, in_stage(a, filled), k, &held_src);
            start_filling(weights, in_stage(b, filled), k, &held_weights);
        }
#ifdef HAS_ASYNC_COPIES
        if (multiplies && spreads && is_inside(src, a, k) && is_inside(weights, b, k))
            multiply_and_copy(&sums, inside(src), inside(weights), a, b, used, filled, k);
        else if (multiplies)
            multiply_and_copy(&sums, src, weights, a, b, used, filled, k);
        commit_copies();
#else
        if (multiplies)
            multiply_slices(&sums, in_stage(a, used), in_stage(b, used));
#endif
        if (k < tile.end) {
            end_filling(src, in_stage(a, filled), k, &held_src);
            end_filling(weights, in_stage(b, filled), k, &held_weights);
        }
        filled = used;
    }
#ifdef HAS_ASYNC_COPIES
    /* Zeros may still be on their way to where the sums go. */
    await_copies(0);
#endif
    write_out(task, tile, &sums, (local uint *)shared);
}
