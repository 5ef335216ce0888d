/* A product on a CPU. A work-item keeps a tile's sums, and goes down the depth in blocks. It packs
 * each block of the weights for the second-level cache, and passes it under strips of src that stay
 * in the first. */
#pragma once

#ifdef GATHERED_FACTORS
#include "gathering.h"
#include "runs.h"
#else
#include "packing.h"
#define take_rows pack_rows
#define take_panels pack_panels
#endif
#include "in_place.h"
#include "next_block.h"

/* Set if the weights are matmul_pack's panels. Their `row` stride is then a panel's bytes. */
#define PREPACKED SPEC(10)
/* The words in a block's depth, a multiple of WIDTH. */
#define BLOCK_WORDS SPEC(11)
/* One of RowAccess. */
#define ROW_ACCESS SPEC(13)
/* The vectors at the end of the matrix's last panel that hold no column, and are left out. */
#define SPARE_VECTORS SPEC(14)

/* JOINED rows are gathered from the addresses at which they would be read in place. */
enum RowAccess { PACKED_ROWS, ROWS_IN_PLACE, JOINED_ROWS };
#define IN_PLACE (ROW_ACCESS == ROWS_IN_PLACE)

#define MAX_BLOCK_WORDS 512
/* A run has a word at least, but for those at a block's two ends. */
#define MAX_RUNS (MAX_BLOCK_WORDS + 2)
/* The most words in a block of the weights, and the most sums of a tile with several blocks. */
#define BLOCK_CAPACITY (128 * 1024)
#define TILE_CAPACITY (192 * 1024)
/* Rows that lie across the depth are packed so many at once: whole strips and whole squares. */
#define SLAB 48
/* Rows whose distance is no power of two share no sets of the cache. */
#define ROW_PITCH (BLOCK_WORDS + WIDTH)

INLINE void finish_strip(const Task *task, Tile tile, int first, int rows, const Numbers *sums,
                         int pitch) {
    _Pragma("nounroll") for (int column = 0; column < tile.columns; column += WIDTH)
        finish_rows(task, tile, first, rows, column, min(tile.columns - column, WIDTH),
                    (const uint *)sums + column, pitch * WIDTH);
}

/* The weights of one block: `count` panels of `words`, which start `pitch` bytes apart. */
typedef struct {
    const uchar *data;
    idx pitch, words;
    int count;
} Panels;

/* `room` takes them if they are not PREPACKED, in panels of `length` words. */
INLINE Panels block_of(Factor weights, Tile tile, idx k, idx end, uvec *room, idx length) {
    idx word_bytes = VECTORS * sizeof(uvec);
    Panels block = {(const uchar *)room, length * word_bytes, words_in(end - k),
                    (tile.columns + PANEL - 1) / PANEL};
    if (PREPACKED) {
        block.pitch = weights.layout->values.row;
        block.data = (const uchar *)factor_address(weights, weights.start) +
                     tile.column / PANEL * block.pitch + k / PER_WORD * word_bytes;
#ifdef GATHERED_FACTORS
    } else if (copies_panels(weights)) {
        copy_panels(weights, tile.column, tile.columns, k, end, (uint *)room, length);
#endif
    } else {
        take_panels(weights, tile.column, tile.columns, k, end, (uint *)room, length);
    }
    return block;
}

/* The rows that fill up the last strip could hold subnormal numbers, which are slow. */
INLINE void pack_slab(Factor src, idx first, int rows, idx k, idx end, uvec *slab) {
    int padded = (rows + STRIP - 1) / STRIP * STRIP;
    for (int n = rows * ROW_PITCH; n < padded * ROW_PITCH; n += WIDTH)
        slab[n / WIDTH] = 0;
    take_rows(src, first, rows, k, end, (uint *)slab, ROW_PITCH);
}

/* The micro-kernel of a panel prefetches one of the next strip's rows, if they lie that way, or
 * with a `dense_step` its part of all of them. Of the weights it takes its strip's `share` of the
 * panel's next block, in bytes for each vector; a strip that is alone takes the next panel. */
INLINE Ahead ahead_of(Factor src, Tile tile, Panels block, int row, int panel, idx k, int share,
                      int dense_step) {
    bool is_along = is(src, ALONG_DEPTH);
    idx line = tile.row + row + STRIP + (is_along ? min(panel, STRIP - 1) : 0);
    idx step = is_along ? UNROLLED_WORDS * PER_WORD * size_of(type_of(src.traits)) : 0;
    Prefetches rows = {factor_address(src, factor_offset(src, line, k)), step};
    if (dense_step) {
        rows.address = factor_address(src, factor_offset(src, tile.row + row + STRIP, k));
        rows.address += panel * (block.words / UNROLLED_WORDS) * dense_step;
        rows.step = dense_step;
    }
    idx bytes = block.words * VECTORS * sizeof(uvec), part = block.words * VECTORS * share;
    idx later = panel + 1 < block.count ? (panel + 1) * block.pitch : bytes;
    if (tile.rows > STRIP)
        later = panel * block.pitch + bytes + row / STRIP * part;
    return (Ahead){
        rows, {(const global uchar *)((ulong)block.data + later), share}, part / UNROLLED_WORDS};
}

/* The bytes between prefetches with which a block's panels cover a strip, if its rows continue one
 * another, and else 0. */
INLINE int dense_step_of(Factor src, Panels block, idx depth) {
    bool is_straight = is(src, ALONG_DEPTH) && is(src, WHOLE) && !is(src, GATHERED);
    if (!is_straight || REGISTER_KIND == TILES || src.layout->values.row != depth)
        return 0;
    int prefetches = block.count * max((int)block.words / UNROLLED_WORDS, 1);
    return STRIP * (int)depth * size_of(type_of(src.traits)) / prefetches;
}

/* The first `vectors` of a panel, a constant, times a strip: its `runs`, or else packed rows. */
INLINE void multiply_panel(const Run *runs, int count, const uint *strip, const uvec *panel,
                           int vectors, idx words, Numbers *sums, int pitch, bool is_first,
                           Ahead ahead) {
    Run packed = even_run(strip, ROW_PITCH, words);
    if (REGISTER_KIND == TILES)
        multiply_tiles(strip, ROW_PITCH, panel, words, sums, pitch, is_first, ahead);
    else
        multiply_vectors(IN_PLACE ? runs : &packed, IN_PLACE ? count : 1, false, panel, vectors,
                         sums, pitch, is_first, ahead);
}

/* The `following` tile is likely to be this core's next. */
INLINE void multiply_tile(const Task *task, Tile tile, Tile following) {
    Factor src = src_factor(task, tile.batch), weights = weights_factor(task, tile.batch);
    Numbers sums[TILE_CAPACITY / WIDTH + 1];
    uvec room[BLOCK_CAPACITY / WIDTH], slab[SLAB * (MAX_BLOCK_WORDS + WIDTH) / WIDTH];
    int slab_rows = is(src, ALONG_DEPTH) || STRIP == TILE_STRIP ? STRIP : SLAB;
    bool has_slabs =
        slab_rows == SLAB && is(src, WHOLE) && !is(src, GATHERED) && REGISTER_KIND != TILES;
    int strips = (tile.rows + STRIP - 1) / STRIP, share = (sizeof(uvec) + strips - 1) / strips;

    /* Blocks of nearly equal depth. */
    idx all_words = (tile.end - tile.first + PER_WORD - 1) / PER_WORD;
    idx blocks = max((all_words + BLOCK_WORDS - 1) / BLOCK_WORDS, (idx)1);
    idx length = ((all_words + blocks - 1) / blocks + WIDTH - 1) / WIDTH * WIDTH;

    RunStart starts[MAX_RUNS];
    Run runs[MAX_RUNS];
    uvec zeros[MAX_BLOCK_WORDS / WIDTH];
    for (int n = 0; n < (ROW_ACCESS && is(src, GATHERED) ? length / WIDTH : 0); n++)
        zeros[n] = 0;

    idx k = tile.first;
    do {
        idx end = min(k + length * PER_WORD, tile.end);
        Panels block = block_of(weights, tile, k, end, room, length);
        int pitch = block.count * VECTORS, dense_step = dense_step_of(src, block, end - k);
        Tile later = end < tile.end ? tile : following;
        idx later_k = end < tile.end ? end : later.first;
        NextBlock next = next_block(weights_factor(task, later.batch), later.column, later.columns,
                                    later_k, min(later.end - later_k, length * PER_WORD));
        NextBlock next_slab;
        int run_count = ROW_ACCESS ? cut_runs(src, k, end, starts, runs) : 0;
        for (int row = 0, within = 0; row < tile.rows; row += STRIP) {
            int rows = min(STRIP, tile.rows - row);
            if (ROW_ACCESS)
                aim_runs(src, tile.row + row, rows, k, end, starts, runs, run_count, zeros,
                         (uint *)slab);
            if (ROW_ACCESS == JOINED_ROWS)
                join_runs(starts, runs, run_count, end - k, (uint *)slab, ROW_PITCH);
            else if (!IN_PLACE && within == 0)
                pack_slab(src, tile.row + row, min(slab_rows, tile.rows - row), k, end, slab);
            if (has_slabs && within == 0)
                next_slab = next_block(src, tile.row + row + SLAB, SLAB, k, end - k);
            const uint *strip = (const uint *)slab + within * ROW_PITCH;
            Numbers *strip_sums = sums + (blocks > 1 ? row * pitch : 0);
            _Pragma("nounroll") for (int panel = 0; panel < block.count; panel++) {
                if (end == tile.end)
                    expect_finish(task, tile, row, STRIP, panel * PANEL, VECTORS);
                const uvec *columns = (const uvec *)(block.data + panel * block.pitch);
                Numbers *own = strip_sums + panel * VECTORS;
                Ahead ahead = ahead_of(src, tile, block, row, panel, k, share, dense_step);
                if (has_slabs)
                    ahead.src = next_share(&next_slab, block.words / UNROLLED_WORDS);
                if (FORESEES)
                    ahead.weights = next_share(&next, block.words / UNROLLED_WORDS);
                if (SPARE_VECTORS && tile.columns - panel * PANEL <= PANEL - SPARE_VECTORS * WIDTH)
                    multiply_panel(runs, run_count, strip, columns, VECTORS - SPARE_VECTORS,
                                   block.words, own, pitch, k == tile.first, ahead);
                else
                    multiply_panel(runs, run_count, strip, columns, VECTORS, block.words, own,
                                   pitch, k == tile.first, ahead);
            }
            if (end == tile.end)
                finish_strip(task, tile, row, rows, strip_sums, pitch);
            within = within + STRIP < slab_rows ? within + STRIP : 0;
        }
        k = end;
    } while (k < tile.end);
}

/* A work-group may take several tiles, as the runtime is slow to start one. */
INLINE void multiply(const Task *task, const Tiling *tiling) {
    idx groups = get_num_groups(0) * get_num_groups(1);
    idx each = groups < tiling->count ? (tiling->count + groups - 1) / groups : 1;
    idx first = group_index() * each, end = min(first + each, tiling->count);
    start_unit();
    _Pragma("nounroll") for (idx index = first; index < end; index++) multiply_tile(
        task, tile_at(tiling, index), tile_at(tiling, min(index + 1, tiling->count - 1)));
    stop_unit();
}
