/* Lines of attention in local memory, and the tile of attention_loop.h. A unit defines
 * OPERAND_SIZE, and DEPTH_MULTIPLE, to which it wants the lines filled up with zeros. */
#pragma once

#include "attention_cells.h"

/* The work-group's size, a power of two. Own line i of the work-items of a slot is slot + i SLOTS.
 */
#define ITEMS SPEC(8)
#define SLOTS (ITEMS >> log2_of(SHARERS))
#define TILE_LINES (OWN * SLOTS)

/* After each line, so that a column of 16 bytes lies in all banks. */
#define LINE_PADDING 16

typedef struct {
    local uchar *data;
    int width;
} Panel;

INLINE Panel panel_at(local uchar *data, int width) {
    return (Panel){data, padded_to(width, DEPTH_MULTIPLE)};
}

INLINE local uchar *place_in(Panel panel, int line, int column) {
    return panel.data + line * (panel.width * OPERAND_SIZE + LINE_PADDING) + column * OPERAND_SIZE;
}

/* The work-group goes through `lines` of `width` in chunks of LANES, neighbours along a line. */
#define CHUNK_BITS(width) (32 - clz((((width) + LANES - 1) >> log2_of(LANES)) - 1))
#define CHUNK_LINE(n, width) ((n) >> CHUNK_BITS(width))
#define CHUNK_COLUMN(n, width) (((n) & ((1 << CHUNK_BITS(width)) - 1)) * LANES)

/* How many chunks a work-item moves in one round of its loop. Intel has fewer registers. */
#ifdef __NVPTX__
#define LOADS_IN_ROUND 4
#else
#define LOADS_IN_ROUND 2
#endif
#define COPIES_IN_ROUND 8

INLINE void put_chunk(local uchar *to, int type, uvec bits) {
    if (OPERAND_SIZE == 2) {
        *(local uint4 *)to = bits.even >> 16 | (bits.odd & 0xffff0000);
        return;
    }
    vec values = decode(type, bits);
    *(local float4 *)to = values.lo;
    if (LANES > 4)
        *(local float4 *)(to + 16) = values.hi;
}

#ifdef HAS_ASYNC_COPIES
/* Each work-item keeps to one column of chunks, so that a copy takes few instructions. */
INLINE void copy_panel(Panel panel, int count, Lines t, int first, int end) {
    int line = CHUNK_LINE((int)get_local_id(0), panel.width);
    int column = CHUNK_COLUMN((int)get_local_id(0), panel.width);
    int down = ITEMS >> CHUNK_BITS(panel.width), rounds = count >> log2_of(down);
    if (column >= panel.width || (!rounds && line >= count))
        return;
    int left = column < t.width ? end - first - line : 0;
    const global uchar *from = address_in(t, first + line, column);
    _Pragma("nounroll") for (int start = 0; start < max(rounds, 1); start += COPIES_IN_ROUND) {
        UNROLLED(k, COPIES_IN_ROUND, max(rounds, 1)) {
            int moved = (start + k) * down;
            if (t.are_rows)
                from = address_in(t, first + line + moved, column);
            start_copy(place_in(panel, line + moved, column), from,
                       moved < left ? VECTOR_BYTES : 0);
            from += down * OPERAND_SIZE * t.steps->line;
        }
    }
}
#endif

/* With `count` lines from `first` on. Those from `end` on are not read, and become zeros. */
INLINE void fill_panel(Panel panel, int count, Lines t, int first, int end) {
#ifdef HAS_ASYNC_COPIES
    if (t.is_whole && size_of(t.type) == OPERAND_SIZE && panel.width <= ITEMS * LANES) {
        copy_panel(panel, count, t, first, end);
        return;
    }
#endif
    int chunks = count << CHUNK_BITS(panel.width), loads = t.is_whole ? LOADS_IN_ROUND : 1;
    _Pragma("nounroll") for (int start = 0; start < chunks; start += loads * ITEMS) {
        uvec held[LOADS_IN_ROUND];
        UNROLLED(k, LOADS_IN_ROUND, loads) {
            int n = start + k * ITEMS + (int)get_local_id(0);
            int line = CHUNK_LINE(n, panel.width), column = CHUNK_COLUMN(n, panel.width);
            held[k] = 0;
            if (line < min(count, end - first) && column < t.width)
                held[k] = read_columns(t, address_in(t, first + line, 0), column);
        }
        UNROLLED(k, LOADS_IN_ROUND, loads) {
            int n = start + k * ITEMS + (int)get_local_id(0);
            int line = CHUNK_LINE(n, panel.width), column = CHUNK_COLUMN(n, panel.width);
            if (line < count && column < panel.width)
                put_chunk(place_in(panel, line, column), t.type, held[k]);
        }
    }
}
