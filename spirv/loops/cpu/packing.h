/* Copies of a factor's blocks, as words in the order in which a micro-kernel reads them. Everything
 * goes in squares of WIDTH lines by WIDTH words, with zeros past the factor's depth. */
#pragma once

#include "arch/x86/avx2.h"
#include "words.h"

INLINE uvec load_operands(Factor f, idx line, idx k, int lanes) {
    uvec raw = read_factor(f, line, k, lanes, WIDTH);
    uvec operands = operands_of(f, WORD_OPERAND, raw, line, k, lanes);
    return RARELY(lanes < WIDTH) ? first_lanes(operands, lanes) : operands;
}

/* WIDTH successive words of one line. */
INLINE uvec words_along(Factor f, idx line, idx k, idx end) {
    idx offset = factor_offset(f, line, k);
    bool is_cut = k + WIDTH * PER_WORD > end;
    if (is(f, WHOLE) && is_native(f, WORD_OPERAND) &&
        !RARELY(is_cut && offset + WIDTH * PER_WORD > f.layout->span)) {
        const global uchar *address = factor_address(f, offset);
        uvec words = (uvec)(as_uint4(vload16(0, address)), as_uint4(vload16(1, address)),
                            as_uint4(vload16(2, address)), as_uint4(vload16(3, address)));
        if (!RARELY(is_cut))
            return words;
        ivec bits = (int)(end - k) * (32 / PER_WORD) - 32 * LANE_IDS;
        return bits >= 32 ? words : bits > 0 ? words & ~((uvec)~0u << as_uvec(bits)) : 0;
    }
    uvec parts[4];
    UNROLLED(n, 4, PER_WORD) {
        idx from = k + n * WIDTH;
        parts[n] = from < end ? load_operands(f, line, from, min(end - from, (idx)WIDTH)) : 0;
    }
#define HALVES(n) as_uint8(convert_ushort16(parts[n] >> 16))
#define BYTES(n) as_uint4(convert_uchar16(parts[n] >> 24))
    if (PER_WORD == 2)
        return (uvec)(HALVES(0), HALVES(1));
    return PER_WORD == 4 ? (uvec)(BYTES(0), BYTES(1), BYTES(2), BYTES(3)) : parts[0];
}

/* One word of each of `lines` successive lines. */
INLINE uvec words_across(Factor f, idx line, int lines, idx k, idx end) {
    uvec words = 0;
    UNROLLED(n, 4, PER_WORD) {
        if (!RARELY(k + n >= end))
            words |= load_operands(f, line, k + n, lines) >> (32 - 32 / PER_WORD * (n + 1));
    }
    return words;
}

INLINE void prefetch_factor(Factor f, idx line, idx k) {
    prefetch_line(factor_address(f, factor_offset(f, line, k)));
}

/* The rows at `to` are lines if `by_lines`, and else words. Only rows for `lines` are then written.
 * With `looks_ahead`, each load prefetches its counterpart in the next squares' rows. */
INLINE void pack_square(Factor f, idx line, int lines, idx k, idx end, uint *to, int pitch,
                        bool by_lines, bool looks_ahead) {
    bool turns = by_lines != is(f, ALONG_DEPTH);
    uvec square[WIDTH];
    _Pragma("nounroll") for (int n = 0; n < (by_lines && !turns ? lines : WIDTH); n++) {
        uvec words = 0;
        if (!is(f, ALONG_DEPTH))
            words = words_across(f, line, lines, k + n * PER_WORD, end);
        else if (n < lines)
            words = words_along(f, line + n, k, end);
        if (looks_ahead && is(f, ALONG_DEPTH))
            prefetch_factor(f, line + n + WIDTH, k);
        UNROLLED(part, 4, looks_ahead && !is(f, ALONG_DEPTH) ? PER_WORD : 0)
            prefetch_factor(f, line, k + (n + WIDTH) * PER_WORD + part);
        if (turns)
            square[n] = words;
        else
            vstore16(words, 0, to + n * pitch);
    }
    _Pragma("nounroll") for (int quarter = 0; quarter < (turns ? 4 : 0); quarter++) {
        int down = quarter / 2 * 8, across = quarter % 2 * 8;
        turn_block((const float *)(square + down) + across, WIDTH,
                   (float *)to + across * pitch + down, pitch);
    }
}

/* Goes through the squares in the order of the factor's memory. */
#define EACH_SQUARE(f, lines, words, line, word)                                                   \
    for (int outer = 0; outer < (is(f, ALONG_DEPTH) ? lines : words); outer += WIDTH)              \
        for (int inner = 0, line, word; inner < (is(f, ALONG_DEPTH) ? words : lines) &&            \
                                        (line = is(f, ALONG_DEPTH) ? outer : inner,                \
                                        word = is(f, ALONG_DEPTH) ? inner : outer, true);          \
             inner += WIDTH)

/* Rows of words, `pitch` apart. */
INLINE void pack_rows(Factor f, idx first, int rows, idx k, idx end, uint *to, int pitch) {
    int words = words_in(end - k);
    EACH_SQUARE(f, rows, words, row, word) {
        pack_square(f, first + row, min(rows - row, WIDTH), k + word * PER_WORD, end,
                    to + row * pitch + word, pitch, true, !is(f, ALONG_DEPTH));
    }
}

/* Whole panels, each with room for `length` words of PANEL columns. */
INLINE void pack_panels(Factor f, idx first, int columns, idx k, idx end, uint *to, idx length) {
    int words = words_in(end - k), padded = (columns + PANEL - 1) / PANEL * PANEL;
    EACH_SQUARE(f, padded, words, column, word) {
        uint *square = to + (column / PANEL * length + word) * PANEL + column % PANEL;
        idx from = k + word * PER_WORD;
        pack_square(f, first + column, min(columns - column, WIDTH), from,
                    column < columns ? end : from, square, PANEL, false, true);
    }
}
