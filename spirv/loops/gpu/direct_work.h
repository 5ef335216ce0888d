/* A work-item of a direct convolution has a tile of COLUMNS by CHANNELS in registers. It reads each
 * row of the source once for all the taps of a chunk, which stand in slots.
 *
 * Registers have no variable index. So slots and places are numbered from the tile's own first
 * place, which is aligned, and constants only say which of them are in use. */
#pragma once

#include "common/direct.h"

#define CHANNELS SPEC(8)
/* The slots in use, counted from -HALO. */
#define SLOT_SHIFT SPEC(9)
#define FIRST_SLOT (SLOT_SHIFT - HALO)
#define SLOTS SPEC(10)
#define PACE SPEC(11)
/* A bit for each place, from -HALO on, that is within the source's row in every tile. */
#define INNER_PLACES SPEC(12)

#define MAX_CHANNELS 4
#define HALO 4
#define MAX_SLOTS (2 * HALO)
#define MAX_PLACES (MAX_COLUMNS + 2 * HALO)

/* How far the source moves from one column to the next. */
enum Pace {
    ONE_PLACE,
    TWO_PLACES, /* with up to half of MAX_COLUMNS */
    HALF_A_PLACE,
    ANY_PACE, /* with one column and one slot */
};

/* A work-group takes `vectors` of CHANNELS, and a run of tiles that its `members` share out. Chunk
 * n starts at tap n * SLOTS - `skipped`, and `chunks` reaches its place 0 before the spread. */
typedef struct {
    Axis vectors, members, blocks, tiles;
    idx run;
    Reach chunks;
    idx skipped;
    /* The gradient: a work-group has `rows` of the window's chunks, of which there are `bands`. */
    Axis rows, bands;
} Work;

/* Places from -HALO on. Those outside the row are 0. */
typedef struct {
    float4 at[MAX_PLACES];
} Places;

/* A tensor whose rows are read from place `first` up to `end`. */
typedef struct {
    const global uchar *data;
    int traits, grain, first, end, inner;
    idx width, step, lane_step;
} Rows;

#define EACH_SLOT(slot)                                                                            \
    _Pragma("unroll") for (int slot = -HALO; slot < HALO;                                          \
                           slot++) if (slot >= FIRST_SLOT && slot < FIRST_SLOT + SLOTS)
#define EACH_PLACE(place, step)                                                                    \
    _Pragma("unroll") for (int place = -HALO + (HALO & (step) - 1);                                \
                           place + (step) <= MAX_PLACES - HALO; place += (step))

INLINE int place_of(int column, int slot) {
    return PACE == TWO_PLACES ? 2 * column + slot : (column + slot) >> (PACE == HALF_A_PLACE);
}

INLINE bool meets(int column, int slot) {
    return PACE != HALF_A_PLACE || !((column + slot) & 1);
}

INLINE float4 operand_of(const Places *row, int column, int slot) {
    return PACE == TWO_PLACES     ? row->at[2 * (column % (MAX_COLUMNS / 2)) + slot + HALO]
           : PACE == HALF_A_PLACE ? row->at[((column + slot) >> 1) + HALO]
                                  : row->at[column + slot + HALO];
}

INLINE Rows source_rows(const Direct *p, const global uchar *data) {
    int first = place_of(PACE == HALF_A_PLACE, FIRST_SLOT);
    int end = place_of(COLUMNS - 1, FIRST_SLOT + SLOTS - 1) + 1;
    return (Rows){data,
                  SOURCE,
                  SOURCE_GRAIN,
                  first,
                  end,
                  INNER_PLACES,
                  p->axes[W].extent,
                  p->source.spatial[W],
                  inputs_of(p) * p->source.channel};
}

INLINE int chunks_of(const Work *work) {
    return with(CHUNKED) ? work->chunks.taps.extent : 1;
}

/* The tap in `slot` of a chunk, or -1. */
INLINE int tap_in(const Direct *p, const Work *work, int chunk, int slot) {
    int tap = with(CHUNKED) ? chunk * SLOTS + slot - FIRST_SLOT - work->skipped : slot - FIRST_SLOT;
    return !with(CHUNKED) || tap < taps_of(p, W) ? tap : -1;
}

/* The source's column at place 0 of a chunk. */
INLINE int origin_of(const Direct *p, const Work *work, int column, int chunk) {
    if (PACE == ANY_PACE)
        return source_of(p, W, column, chunk);
    return reach_of(&work->chunks, column, chunk) >> (PACE == HALF_A_PLACE);
}

/* Each grain is read in the smallest aligned piece that holds what is wanted of it. */
INLINE bool is_piece(Rows rows, int place, int count) {
    int start = place & -rows.grain;
    int first = max(start, rows.first), last = min(start + rows.grain, rows.end) - 1;
    return first <= last && count == 1 << (32 - clz(first ^ last)) && place == (first & -count);
}

INLINE bool is_inside(Rows rows, int origin, int place) {
    return rows.inner >> (place + HALO) & 1 || (uint)(origin + place) < (uint)rows.width;
}

/* `count` elements at `place` of the row at `offset`. What lies outside the row is loaded from its
 * start and then masked, which keeps the code straight. */
INLINE uvec read_inside(Rows rows, idx offset, int origin, int place, int count) {
    int size = size_of(type_of(rows.traits));
    idx step = rows.grain > 1 ? 1 : rows.step;
    bool is_there = is_inside(rows, origin, place);
    /* From the place 0 of a tile, an inner one takes a single instruction to find. */
    const global uchar *address =
        rows.inner >> (place + HALO) & 1
            ? rows.data + (long)(offset + origin * step) * size + (long)step * (place * size)
            : rows.data + (long)(offset + (is_there ? origin + place : 0) * step) * size;
    return unpack(size, lanes_if(is_there) ? read_words(address, count * size) : 0);
}

INLINE void read_pieces(Rows rows, idx offset, int origin, const int count, uint4 *bits) {
    EACH_PLACE(place, count) {
        if (!is_piece(rows, place, count))
            continue;
        UNROLLED(lane, MAX_CHANNELS, access_of(rows.traits) == SPLAT ? 1 : CHANNELS) {
            uvec piece = read_inside(rows, offset + lane * rows.lane_step, origin, place, count);
            UNROLLED(n, WIDTH, count)
                bits[place + n + HALO][lane] = piece[n];
        }
    }
}

/* The row at `offset`, less its `zero` point. */
INLINE void read_row(Rows rows, idx offset, int origin, bool is_centred, float zero, Places *row) {
    uint4 bits[MAX_PLACES];
    EACH_PLACE(place, 1) {
        bool is_wanted = !rows.grain && place >= rows.first && place < rows.end;
        bits[place + HALO] = is_wanted ? read_inside(rows, offset, origin, place, CHANNELS).lo : 0;
    }
    if (rows.grain) {
        read_pieces(rows, offset, origin, 8, bits);
        read_pieces(rows, offset, origin, 4, bits);
        read_pieces(rows, offset, origin, 2, bits);
        read_pieces(rows, offset, origin, 1, bits);
    }
    EACH_PLACE(place, 1) {
        uint4 own = access_of(rows.traits) == SPLAT ? bits[place + HALO].s0 : bits[place + HALO];
        float4 values = decode(type_of(rows.traits), (uvec)(own, own)).lo;
        if (is_centred)
            values -= is_inside(rows, origin, place) ? zero : 0.0f;
        row->at[place + HALO] = values;
    }
}

/* A work-item's place in its group, and what is left of its number. */
typedef struct {
    idx vector, member, rest;
} Seat;

INLINE Seat find_seat(const Work *work) {
    Seat seat = {.rest = get_local_id(0)};
    if (with(BY_COLUMNS))
        seat.member = split_off(&seat.rest, work->members);
    seat.vector = split_off(&seat.rest, work->vectors);
    if (!with(BY_COLUMNS))
        seat.member = split_off(&seat.rest, work->members);
    return seat;
}
