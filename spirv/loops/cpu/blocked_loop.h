/* A product on a CPU. A work-item keeps a tile's sums, and goes down the depth in blocks. It packs
 * each block of the weights for the second-level cache, and passes it under strips of src that stay
 * in the first. */
#pragma once

#ifdef GATHERED_FACTORS
#include "gathering.h"
#else
#include "packing.h"
#define take_rows pack_rows
#define take_panels pack_panels
#endif
#include "in_place.h"

/* Set if the weights are matmul_pack's panels. Their `row` stride is then a panel's bytes. */
#define PREPACKED SPEC(10)
/* The words in a block's depth, a multiple of WIDTH. */
#define BLOCK_WORDS SPEC(11)
/* Set if the rows of src are not packed. */
#define IN_PLACE SPEC(13)

#define MAX_BLOCK_WORDS 512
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

/* One vector for each line of the cache. */
INLINE void expect_panel(const Task *task, Tile tile, int row, int panel) {
    for (int n = 0; n < STRIP; n++)
        UNROLLED(j, MAX_VECTORS, (VECTORS * size_of(type_of(DST)) + 3) / 4)
            expect_finish(task, tile, row + n,
                          panel * PANEL + j * WIDTH * 4 / size_of(type_of(DST)));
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

/* The micro-kernel of a panel prefetches one of the next strip's rows, if they lie that way. Of the
 * weights it takes its strip's `share` of the panel's next block, in bytes for each vector; a strip
 * that is alone takes the next panel. */
INLINE Ahead ahead_of(Factor src, Tile tile, Panels block, int row, int panel, idx k, int share) {
    bool is_along = is(src, ALONG_DEPTH);
    idx line = tile.row + row + STRIP + (is_along ? min(panel, STRIP - 1) : 0);
    idx step = is_along ? UNROLLED_WORDS * PER_WORD * size_of(type_of(src.traits)) : 0;
    idx bytes = block.words * VECTORS * sizeof(uvec), part = block.words * VECTORS * share;
    idx later = panel + 1 < block.count ? (panel + 1) * block.pitch : bytes;
    if (tile.rows > STRIP)
        later = panel * block.pitch + bytes + row / STRIP * part;
    return (Ahead){{factor_address(src, factor_offset(src, line, k)), step},
                   {(const global uchar *)((ulong)block.data + later), share},
                   part / UNROLLED_WORDS};
}

INLINE void multiply(const Task *task, const Tiling *tiling) {
    Tile tile = tile_of_group(tiling);
    if (tile.rows <= 0)
        return;
    Factor src = src_factor(task, tile.batch), weights = weights_factor(task, tile.batch);
    Numbers sums[TILE_CAPACITY / WIDTH + 1];
    uvec room[BLOCK_CAPACITY / WIDTH], slab[SLAB * (MAX_BLOCK_WORDS + WIDTH) / WIDTH];
    int slab_rows = is(src, ALONG_DEPTH) || STRIP == TILE_STRIP ? STRIP : SLAB;
    int strips = (tile.rows + STRIP - 1) / STRIP, share = (sizeof(uvec) + strips - 1) / strips;

    /* Blocks of nearly equal depth. */
    idx all_words = (tile.end - tile.first + PER_WORD - 1) / PER_WORD;
    idx blocks = max((all_words + BLOCK_WORDS - 1) / BLOCK_WORDS, (idx)1);
    idx length = ((all_words + blocks - 1) / blocks + WIDTH - 1) / WIDTH * WIDTH;

    RunStart starts[MAX_BLOCK_WORDS / UNROLLED_WORDS];
    Run runs[MAX_BLOCK_WORDS / UNROLLED_WORDS];
    for (int n = 0; n < (IN_PLACE && is(src, GATHERED) ? length / WIDTH : 0); n++)
        slab[n] = 0;

    start_unit();
    idx k = tile.first;
    do {
        idx end = min(k + length * PER_WORD, tile.end);
        Panels block = block_of(weights, tile, k, end, room, length);
        int pitch = block.count * VECTORS;
        int run_count = IN_PLACE ? cut_runs(src, k, end, starts, runs) : 0;
        for (int row = 0, within = 0; row < tile.rows; row += STRIP) {
            int rows = min(STRIP, tile.rows - row);
            if (IN_PLACE)
                aim_runs(src, tile.row + row, rows, k, starts, runs, run_count, slab);
            else if (within == 0)
                pack_slab(src, tile.row + row, min(slab_rows, tile.rows - row), k, end, slab);
            const uint *strip = (const uint *)slab + within * ROW_PITCH;
            Numbers *strip_sums = sums + (blocks > 1 ? row * pitch : 0);
            _Pragma("nounroll") for (int panel = 0; panel < block.count; panel++) {
                if (end == tile.end)
                    expect_panel(task, tile, row, panel);
                const uvec *columns = (const uvec *)(block.data + panel * block.pitch);
                Numbers *own = strip_sums + panel * VECTORS;
                Ahead ahead = ahead_of(src, tile, block, row, panel, k, share);
                if (IN_PLACE)
                    multiply_vectors(runs, run_count, columns, own, pitch, k == tile.first, ahead);
                else
                    multiply_strip(strip, ROW_PITCH, columns, block.words, own, pitch,
                                   k == tile.first, ahead);
            }
            if (end == tile.end)
                finish_strip(task, tile, row, rows, strip_sums, pitch);
            within = within + STRIP < slab_rows ? within + STRIP : 0;
        }
        k = end;
    } while (k < tile.end);
    stop_unit();
}
