/* Copies of attention's lines as the words of units/x86.h, and the way back for its sums. All goes
 * in squares of WIDTH by WIDTH words, with zeros past the lines' end and their width. */
#pragma once

#include "arch/x86/avx2.h"
#include "attention_lines.h"
#include "words.h"

INLINE void turn_square(const uvec *from, int from_pitch, uint *to, int pitch) {
    _Pragma("nounroll") for (int quarter = 0; quarter < 4; quarter++) {
        int down = quarter / 2 * 8, across = quarter % 2 * 8;
        turn_block((const float *)(from + down * from_pitch) + across, from_pitch * WIDTH,
                   (float *)to + across * pitch + down, pitch);
    }
}

INLINE uint8 halves_of(uvec bits) {
    return as_uint8(convert_ushort16(bits >> 16));
}

INLINE uvec pairs_of(uvec first, uvec second) {
    return first >> 16 | (second & 0xffff0000);
}

/* WIDTH successive words of one line. */
INLINE uvec words_along(Lines t, int line, int column) {
    const global uchar *start = address_in(t, line, 0);
    if (PER_WORD == 1)
        return as_uvec(load_columns(t, start, column));
    if (t.is_whole && !RARELY(column + 2 * WIDTH > t.width)) {
        const global ushort *from = (const global ushort *)start + column;
        return (uvec)(as_uint8(vload16(0, from)), as_uint8(vload16(1, from)));
    }
    return (uvec)(halves_of(read_columns(t, start, column)),
                  halves_of(read_columns(t, start, column + WIDTH)));
}

/* For each of WIDTH columns, the word of the lines from `line` on. */
INLINE uvec words_across(Lines t, int line, int end, int column) {
    if (PER_WORD == 1)
        return words_along(t, line, column);
    uvec second = line + 1 < end ? read_columns(t, address_in(t, line + 1, 0), column) : 0;
    return pairs_of(read_columns(t, address_in(t, line, 0), column), second);
}

/* A word holds successive columns, or successive lines if it goes `across` them. A row of the copy
 * runs along the lines, unless it is `turned`. The copy is cut into panels, or else has a pitch. */
typedef struct {
    bool across, turned, in_panels;
    /* In words: of a row, or the rows of a panel. */
    int pitch;
} Packing;

/* Of the lines from `first` to `end`, and zeros up to `count` of them. */
INLINE void pack_lines(Lines t, int first, int end, int count, Packing how, uint *to) {
    int per_row = how.across ? PER_WORD : 1, per_lane = how.across ? 1 : PER_WORD;
    int lanes = (t.width + per_lane - 1) / per_lane, pitch = how.in_panels ? PANEL : how.pitch;
    _Pragma("nounroll") for (int row = 0; row * per_row < count; row += WIDTH) {
        _Pragma("nounroll") for (int lane = 0; lane < lanes; lane += WIDTH) {
            int down = how.turned ? lane : row, along = how.turned ? row : lane;
            uint *corner = to + down * pitch + along;
            if (how.in_panels)
                corner = to + (along / PANEL * how.pitch + down) * PANEL + along % PANEL;
            uvec square[WIDTH];
            _Pragma("nounroll") for (int n = 0; n < WIDTH; n++) {
                int line = first + (row + n) * per_row;
                uvec words = 0;
                if (!RARELY(line >= end))
                    words = how.across ? words_across(t, line, end, lane)
                                       : words_along(t, line, lane * per_lane);
                if (how.turned)
                    square[n] = words;
                else
                    vstore16(words, 0, corner + n * pitch);
            }
            if (how.turned)
                turn_square(square, 1, corner, pitch);
        }
    }
}

/* `sums` has a row of VECTORS for each column. Each line is multiplied by its lane of `factors`. */
INLINE void unpack_panel(Lines t, int first, int end, vec *sums, const vec *factors) {
    _Pragma("nounroll") for (int j = 0; j < VECTORS && first < end; j++, first += WIDTH) {
        _Pragma("nounroll") for (int column = 0; column < t.width; column += WIDTH) {
            vec square[WIDTH], *corner = sums + column * VECTORS + j;
            UNROLLED(n, WIDTH, WIDTH)
                corner[n * VECTORS] *= factors[j];
            turn_square((const uvec *)corner, VECTORS, (uint *)square, WIDTH);
            _Pragma("nounroll") for (int n = 0; n < min(end - first, WIDTH); n++)
                store_columns(t, first + n, column, square[n]);
        }
    }
}
