/* A loop over rows that are cut into pieces. A GPU's work-item takes one piece, and a CPU's several
 * in turn. Kernels that only move elements count them in units of up to 16 bytes. */
#pragma once

#include "elements.h"

/* Set if consecutive pieces are of consecutive rows, and not of one. */
#define ACROSS_ROWS SPEC(8)
/* The bytes of a unit. */
#define UNIT SPEC(9)
/* Set for a CPU to store past its caches. All pieces must start and end on 16 bytes. */
#define STREAMS SPEC(10)

typedef struct {
    idx total;  /* of pieces */
    Axis inner; /* the pieces of a row, or ACROSS_ROWS the rows */
    idx row_length, piece_length;
    idx turns; /* the pieces of a CPU's work-item */
} Pieces;

/* The places from `first` up to `end` in a row, of whose pieces it has that `number`. */
typedef struct {
    idx row, number, first, end;
} Piece;

/* Where a tensor's rows start, and the distance between a row's places. */
typedef struct {
    View rows;
    idx step;
} Side;

#ifdef CPU_SCHEDULE
#define EACH_PIECE(n, pieces)                                                                      \
    for (idx n = item_index() * (pieces).turns, last = min(n + (pieces).turns, (pieces).total);    \
         n < last; n++)
#else
#define EACH_PIECE(n, pieces) for (idx n = item_index(); n < (pieces).total; n = (pieces).total)
#endif

INLINE Piece find_piece(const Pieces *pieces, idx n) {
    idx inner = split_off(&n, pieces->inner);
    idx number = ACROSS_ROWS ? n : inner, first = number * pieces->piece_length;
    idx length = min(pieces->piece_length, pieces->row_length - first);
    return (Piece){ACROSS_ROWS ? inner : n, number, first, first + length};
}

/* The offset of the first place of `piece`. */
INLINE idx start_of(int traits, const Side *side, Piece piece) {
    return locate(traits, &side->rows, piece.row) + piece.first * side->step;
}

/* The units that a kernel moves for `piece`. On a GPU that is one. */
INLINE idx units_of(Piece piece) {
#ifdef CPU_SCHEDULE
    return piece.end - piece.first;
#else
    return 1;
#endif
}

INLINE uint4 read_unit(const global void *data, idx offset) {
    const global uchar *address = place_of(data, offset, UNIT);
    uint4 words = 0;
    if (UNIT == 16)
        words = *(const global uint4 *)address;
    else if (UNIT == 8)
        words.lo = *(const global uint2 *)address;
    else
        words.s0 = read_element(UNIT, address);
    return words;
}

INLINE void write_unit(global void *data, idx offset, uint4 words) {
    global uchar *address = place_of(data, offset, UNIT);
    if (UNIT == 16)
        *(global uint4 *)address = words;
    else if (UNIT == 8)
        *(global uint2 *)address = words.lo;
    else
        write_element(UNIT, address, words.s0);
}

/* Units `step` apart, from `offset` on. As it copies one, a CPU prefetches that so far `ahead`. */
typedef struct {
    global void *data;
    idx offset, step, ahead;
} Units;

INLINE Units units(const global void *data, idx offset, idx step) {
    return (Units){(global void *)data, offset, step, 0};
}

#ifdef CPU_SCHEDULE
typedef uint16 __attribute__((aligned(1))) Line;

INLINE void copy_line(Units to, Units from, idx k) {
    global uchar *target = place_of(to.data, to.offset + k, UNIT);
    prefetch_line(place_of(from.data, from.offset + from.ahead + k, UNIT));
    uint16 words = *(const global Line *)place_of(from.data, from.offset + k, UNIT);
    if (STREAMS)
        stream_words(target, words);
    else
        *(global Line *)target = words;
}
#endif

INLINE void copy_units(Units to, Units from, idx count) {
#ifdef CPU_SCHEDULE
    int together = sizeof(Line) / UNIT;
    if (to.step == 1 && from.step == 1 && count >= together) {
        for (idx k = 0; k < count - together; k += together)
            copy_line(to, from, k);
        copy_line(to, from, count - together);
        return;
    }
#endif
    for (idx k = 0; k < count; k++) {
        uint4 words = read_unit(from.data, from.offset + k * from.step);
        write_unit(to.data, to.offset + k * to.step, words);
    }
}

INLINE void fill_units(Units to, uint4 words, idx count) {
    for (idx k = 0; k < count; k++)
        write_unit(to.data, to.offset + k * to.step, words);
}

/* The place along an axis that an index names, or -1 if it is out of range. */
INLINE idx place_named(long index, idx extent) {
    index += index < 0 ? extent : 0;
    return (ulong)index < (ulong)extent ? (idx)index : -1;
}
