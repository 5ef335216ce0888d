/* Copies of a factor's blocks, as words in the order in which a micro-kernel reads them. Everything
 * goes in squares of WIDTH lines by WIDTH words, with zeros past the factor's depth. */
#pragma once

#include "arch/x86/avx2.h"
#include "arch/x86/avx512.h"
#include "words.h"

INLINE uvec load_operands(Factor f, idx line, idx k, int lanes) {
    uvec raw = read_factor(f, line, k, lanes, WIDTH);
    uvec operands = operands_of(f, WORD_OPERAND, raw, line, k, lanes);
    return RARELY(lanes < WIDTH) ? first_lanes(operands, lanes) : operands;
}

/* The bits of WIDTH successive words that hold the first `depth` values. */
INLINE uvec depth_mask(idx depth) {
    ivec bits = (int)min(depth, (idx)WIDTH * PER_WORD) * (32 / PER_WORD) - 32 * LANE_IDS;
    return bits >= 32 ? ~0u : bits > 0 ? ~((uvec)~0u << as_uvec(bits)) : 0;
}

/* WIDTH successive words of one line. */
INLINE uvec words_along(Factor f, idx line, idx k, idx end) {
    idx offset = factor_offset(f, line, k);
    if (is(f, WHOLE) && is_native(f, WORD_OPERAND) &&
        !RARELY(offset + WIDTH * PER_WORD > f.layout->span))
        return read_words_at(factor_address(f, offset)) & depth_mask(end - k);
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

/* Copies those of a square's first `count` vectors that need no conversion and no care for the
 * tensor's end, and returns how many they are. Each load prefetches `ahead` vectors on. */
INLINE int copy_vectors(Factor f, idx line, int lines, idx k, idx end, int count, uint *to,
                        int pitch, int ahead) {
    bool is_along = is(f, ALONG_DEPTH);
    int loads = is_along ? 1 : PER_WORD;
    count = is_along ? count : min((idx)count, (end - k) / PER_WORD);
    idx first = factor_offset(f, line, k);
    idx step = is_along ? f.layout->values.row : f.layout->values.column;
    idx reach = first + max((count * loads - 1) * step, (idx)0) + WIDTH * PER_WORD / loads;
    if (!is(f, WHOLE) || !is_native(f, WORD_OPERAND) || RARELY(reach > f.layout->span))
        return 0;
    uvec mask = is_along ? depth_mask(end - k) : as_uvec(LANE_IDS < lines);
    const global uchar *from = factor_address(f, first);
    step *= WORD_OPERAND.size;
    _Pragma("nounroll") for (int n = 0; n < count; n++) {
        uvec words = 0;
        UNROLLED(part, 4, loads) {
            if (ahead)
                prefetch_line(from + ahead * loads * step);
            words |= is_along ? read_words_at(from)
                              : read_run(WORD_OPERAND.size, from, WIDTH) >>
                                    (32 - 32 / PER_WORD * (part + 1));
            from += step;
        }
        vstore16(words & mask, 0, to + n * pitch);
    }
    return count;
}

INLINE void prefetch_factor(Factor f, idx line, idx k) {
    prefetch_line(factor_address(f, factor_offset(f, line, k)));
}

/* The rows at `to` are lines if `by_lines`, and else words. Only rows for `lines` are then written.
 * With `looks_ahead`, each load prefetches its counterpart in the next squares' rows. */
INLINE void pack_square(Factor f, idx line, int lines, idx k, idx end, uint *to, int pitch,
                        bool by_lines, bool looks_ahead) {
    bool is_along = is(f, ALONG_DEPTH), turns = by_lines != is_along;
    uvec square[WIDTH];
    uint *vectors = turns ? (uint *)square : to;
    int spacing = turns ? WIDTH : pitch, count = by_lines && !turns ? lines : WIDTH;
    int filled = min(count, is_along ? max(lines, 0) : words_in(end - k));
    int n = copy_vectors(f, line, lines, k, end, filled, vectors, spacing, looks_ahead ? WIDTH : 0);
    _Pragma("nounroll") for (; n < filled; n++) {
        uvec words = is_along ? words_along(f, line + n, k, end)
                              : words_across(f, line, lines, k + n * PER_WORD, end);
        if (looks_ahead && is_along)
            prefetch_factor(f, line + n + WIDTH, k);
        UNROLLED(part, 4, looks_ahead && !is_along ? PER_WORD : 0)
            prefetch_factor(f, line, k + (n + WIDTH) * PER_WORD + part);
        vstore16(words, 0, vectors + n * spacing);
    }
    _Pragma("nounroll") for (; n < count; n++) vstore16((uvec)0, 0, vectors + n * spacing);
    if (turns && REGISTER_KIND != HALF_VECTORS)
        return turn_whole_square(square, to, pitch);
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

/* Panels, each with room for `length` words of PANEL columns. The last is filled up with zeros,
 * but for the vectors that a micro-kernel on WHOLE_VECTORS leaves out. */
INLINE void pack_panels(Factor f, idx first, int columns, idx k, idx end, uint *to, idx length) {
    int words = words_in(end - k);
    int padded = REGISTER_KIND == WHOLE_VECTORS ? columns : (columns + PANEL - 1) / PANEL * PANEL;
    EACH_SQUARE(f, padded, words, column, word) {
        uint *square = to + (column / PANEL * length + word) * PANEL + column % PANEL;
        idx from = k + word * PER_WORD;
        pack_square(f, first + column, min(columns - column, WIDTH), from,
                    column < columns ? end : from, square, PANEL, false, true);
    }
}
