/* A product on a CPU. A work-item keeps a tile's sums, and goes down the depth in blocks. It packs
 * each block of the weights for the second-level cache, and passes it under strips of src that stay
 * in the first. */
#pragma once

#include "packing.h"
#include "units/x86.h"

/* Set if the weights are matmul_pack's panels. Their `row` stride is then a panel's bytes. */
#define PREPACKED SPEC(10)
/* The words in a block's depth, a multiple of WIDTH. */
#define BLOCK_WORDS SPEC(11)

#define MAX_BLOCK_WORDS 512
/* The most words in a block of the weights, and the most sums of a tile with several blocks. */
#define BLOCK_CAPACITY (128 * 1024)
#define TILE_CAPACITY (192 * 1024)
/* Rows that lie across the depth are packed so many at once: whole strips and whole squares. */
#define SLAB 48
/* Rows whose distance is no power of two share no sets of the cache. */
#define ROW_PITCH (BLOCK_WORDS + WIDTH)

INLINE void finish_rows(const Task *task, Tile tile, int first, int rows, const Numbers *sums,
                        int pitch) {
    for (int row = 0; row < rows; row++) {
        _Pragma("nounroll") for (int column = 0; column < tile.columns; column += WIDTH) {
            Numbers x = sums[row * pitch + column / WIDTH];
            finish(task, tile, first + row, column, min(tile.columns - column, WIDTH), x);
        }
    }
}

/* The micro-kernel of `panel` prefetches one of the next strip's rows, if they lie that way. */
INLINE Prefetches next_rows(Factor src, idx next_row, idx k, int panel) {
    idx line = is(src, ALONG_DEPTH) ? next_row + min(panel, STRIP - 1) : next_row;
    idx bytes = is(src, ALONG_DEPTH) ? UNROLLED_WORDS * PER_WORD * size_of(type_of(src.traits)) : 0;
    return (Prefetches){factor_address(src, factor_offset(src, line, k)), bytes};
}

INLINE void multiply(const Task *task, const Tiling *tiling) {
    Tile tile = tile_of_group(tiling);
    if (tile.rows <= 0)
        return;
    Factor src = src_factor(task, tile.batch), weights = weights_factor(task, tile.batch);
    Numbers sums[TILE_CAPACITY / WIDTH];
    uvec block[BLOCK_CAPACITY / WIDTH], slab[SLAB * (MAX_BLOCK_WORDS + WIDTH) / WIDTH];
    int panels = (tile.columns + PANEL - 1) / PANEL, pitch = panels * VECTORS;
    int slab_rows = is(src, ALONG_DEPTH) || STRIP == TILE_STRIP ? STRIP : SLAB;

    /* Blocks of nearly equal depth. */
    idx all_words = (tile.end - tile.first + PER_WORD - 1) / PER_WORD;
    idx blocks = max((all_words + BLOCK_WORDS - 1) / BLOCK_WORDS, (idx)1);
    idx length = ((all_words + blocks - 1) / blocks + WIDTH - 1) / WIDTH * WIDTH;

    int strips = (tile.rows + STRIP - 1) / STRIP, share = (sizeof(uvec) + strips - 1) / strips;

    start_unit();
    idx k = tile.first;
    do {
        idx end = min(k + length * PER_WORD, tile.end), words = words_in(end - k);
        const uchar *columns = (const uchar *)block;
        idx panel_bytes = length * VECTORS * sizeof(uvec);
        if (PREPACKED) {
            panel_bytes = weights.layout->values.row;
            columns = (const uchar *)factor_address(weights, weights.start) +
                      tile.column / PANEL * panel_bytes + k / PER_WORD * VECTORS * sizeof(uvec);
        } else {
            pack_panels(weights, tile.column, tile.columns, k, end, (uint *)block, length);
        }
        for (int row = 0, within = 0; row < tile.rows; row += STRIP) {
            if (within == 0) {
                /* The rows that fill up the last strip could hold subnormal numbers, which are
                 * slow. */
                int rows = min(slab_rows, tile.rows - row);
                for (int n = rows * ROW_PITCH; n < (rows + STRIP - 1) / STRIP * STRIP * ROW_PITCH;
                     n += WIDTH)
                    slab[n / WIDTH] = 0;
                pack_rows(src, tile.row + row, rows, k, end, (uint *)slab, ROW_PITCH);
            }
            const uint *strip = (const uint *)slab + within * ROW_PITCH;
            Numbers *strip_sums = sums + (blocks > 1 ? row * pitch : 0);
            _Pragma("nounroll") for (int panel = 0; panel < panels; panel++) {
                /* Each strip prefetches its share of the panel's next block. */
                const uchar *own = columns + panel * panel_bytes;
                ulong later = (ulong)own + words * VECTORS * (sizeof(uvec) + row / STRIP * share);
                Ahead ahead = {next_rows(src, tile.row + row + STRIP, k, panel),
                               {(const global uchar *)later, share}};
                multiply_strip(strip, ROW_PITCH, (const uvec *)own, words,
                               strip_sums + panel * VECTORS, pitch, k == tile.first, ahead);
            }
            if (end == tile.end)
                finish_rows(task, tile, row, min(STRIP, tile.rows - row), strip_sums, pitch);
            within = within + STRIP < slab_rows ? within + STRIP : 0;
        }
        k = end;
    } while (k < tile.end);
    stop_unit();
}
