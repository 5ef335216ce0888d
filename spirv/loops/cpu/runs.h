/* The runs of a gathered factor whose values need no conversion, for TALL_STRIP indices across at a
 * time: where they lie, and copies of them. */
#pragma once

#include "packing.h"
#include "units/x86.h"

/* The same for all indices across. Its `left` is its length. */
typedef Share RunStart;

/* Cuts the indices along from `from` to `end` into runs, and returns their number. */
INLINE int cut_gathered(Factor f, idx from, idx end, RunStart *starts, Run *runs) {
    int count = 0;
    _Pragma("nounroll") for (; from < end; from += starts[count++].left) {
        starts[count] = share_of(f.gather, f.traits, true, from);
        starts[count].left = min(starts[count].left, end - from);
        runs[count].words = starts[count].left / PER_WORD;
    }
    return count;
}

/* At so many `rows` across, the last of which repeats. The padding reads `zeros`. */
INLINE void aim_gathered(Factor f, idx first, int rows, const RunStart *starts, Run *runs,
                         int count, const void *zeros) {
    const Gather *gather = f.gather;
    Share share = share_of(gather, f.traits, false, first);
    int8 down = min((int8)(0, 1, 2, 3, 4, 5, 6, 7), rows - 1), places[SPATIAL_RANK];
    long8 offsets = (long)share.offset + convert_long8(down) * gather->across.steps[0];
    UNROLLED(n, SPATIAL_RANK, SPATIAL_RANK)
        places[n] = share.coordinates[n] + (n ? 0 : down * gather->edges[0].stride);
    _Pragma("nounroll") for (int row = 0; share.left < rows - row;) {
        row += share.left;
        share = share_of(gather, f.traits, false, first + row);
        int8 later = down - row;
        offsets = convert_long8(later) < 0
                      ? offsets
                      : (long)share.offset + convert_long8(later) * gather->across.steps[0];
        UNROLLED(n, SPATIAL_RANK, SPATIAL_RANK)
            places[n] = later < 0
                            ? places[n]
                            : share.coordinates[n] + (n ? 0 : later * gather->edges[0].stride);
    }
    offsets *= WORD_OPERAND.size;
    _Pragma("nounroll") for (int run = 0; run < count; run++) {
        int8 is_inside = -1;
        UNROLLED(n, SPATIAL_RANK, SPATIAL_RANK) {
            if (has_edge(f.traits, n))
                is_inside &= as_uint8(places[n] + starts[run].coordinates[n]) <
                             (uint)gather->edges[n].extent;
        }
        long8 addresses = offsets + (long)factor_address(f, f.start + starts[run].offset);
        vstore8(convert_long8(is_inside) ? addresses : (long)zeros, 0, (long *)runs[run].rows);
    }
}

/* `size` is a constant. */
INLINE void copy_piece(int size, const global uchar *from, global uchar *to) {
    if (size == 64)
        write_run(4, false, to, WIDTH, read_words_at(from));
    else if (size == 16)
        vstore16(vload16(0, from), 0, to);
    else if (size == 4)
        *(global UnalignedWord *)to = *(const global UnalignedWord *)from;
    else
        *to = *from;
}

/* The last piece overlaps the one before. With `ahead`, each prefetches so many bytes on. */
INLINE void copy_pieces(int size, const Run *run, int rows, int bytes, global uchar *to, int pitch,
                        const idx *ahead) {
    int last = bytes - size, at = 0;
    UNROLLED(i, TALL_STRIP, rows) {
        const global uchar *from = (const global uchar *)run->rows[i];
        if (ahead)
            prefetch_line(from + *ahead);
        copy_piece(size, from, to + i * pitch);
        copy_piece(size, from + last, to + i * pitch + last);
    }
    _Pragma("nounroll") while ((at += size) < last) {
        UNROLLED(i, TALL_STRIP, rows) {
            const global uchar *from = (const global uchar *)run->rows[i] + at;
            if (ahead)
                prefetch_line(from + *ahead);
            copy_piece(size, from, to + i * pitch + at);
        }
    }
}

/* Copies just the `bytes` of each of so many `rows`, a constant, to rows `pitch` bytes apart. */
INLINE void copy_rows(const Run *run, int rows, int bytes, global uchar *to, int pitch,
                      const idx *ahead) {
    if (bytes >= 64)
        copy_pieces(64, run, rows, bytes, to, pitch, ahead);
    else if (bytes >= 16)
        copy_pieces(16, run, rows, bytes, to, pitch, ahead);
    else if (bytes >= 4)
        copy_pieces(4, run, rows, bytes, to, pitch, ahead);
    else
        copy_pieces(1, run, rows, bytes, to, pitch, ahead);
}

/* Puts a strip's runs one after the other in `rows`, `pitch` words apart, and fills the last word
 * of their `depth` with zeros. */
INLINE void join_runs(const RunStart *starts, const Run *runs, int count, idx depth, uint *rows,
                      int pitch) {
    global uchar *to = (global uchar *)(ulong)rows;
    UNROLLED(i, TALL_STRIP, STRIP)
        *(global uint *)(to + 4 * (i * pitch + depth / PER_WORD)) = 0;
    _Pragma("nounroll") for (int run = 0; run < count; run++) {
        int bytes = starts[run].left * WORD_OPERAND.size;
        copy_rows(runs + run, STRIP, bytes, to, 4 * pitch, 0);
        to += bytes;
    }
}

/* The columns that are cut into runs at once: a multiple of every PANEL. */
#define CUT_COLUMNS_AT_ONCE 384

/* Whether its runs are pieces of the rows of panels. */
INLINE bool copies_panels(Factor f) {
    bool is_straight = is(f, GATHERED) && is(f, WHOLE) && !is(f, ALONG_DEPTH);
    return is_straight && PER_WORD == 1 && is_native(f, WORD_OPERAND);
}

/* As pack_panels, for such a factor. */
INLINE void copy_panels(Factor f, idx first, int columns, idx k, idx end, uint *to, idx length) {
    RunStart starts[CUT_COLUMNS_AT_ONCE];
    Run runs[CUT_COLUMNS_AT_ONCE];
    uvec zeros[MAX_VECTORS] = {0, 0, 0, 0};
    idx ahead = 4 * WIDTH * f.gather->across.steps[0];
    _Pragma("nounroll") for (int start = 0; start < columns; start += CUT_COLUMNS_AT_ONCE) {
        int count = 0, stop = min(start + CUT_COLUMNS_AT_ONCE, columns);
        _Pragma("nounroll") for (int column = start; column < stop; column += PANEL) count +=
            cut_gathered(f, first + column, first + min(column + PANEL, stop), starts + count,
                         runs + count);
        _Pragma("nounroll") for (int word = 0; word < end - k; word += TALL_STRIP) {
#define PLACE(column) (to + ((column) / PANEL * length + word) * PANEL + (column) % PANEL)
            aim_gathered(f, k + word, min(end - k - word, (idx)TALL_STRIP), starts, runs, count,
                         zeros);
            UNROLLED(i, TALL_STRIP, stop % WIDTH ? TALL_STRIP : 0)
                vstore16((uvec)0, 0, PLACE(stop & -WIDTH) + i * PANEL);
            _Pragma("nounroll") for (uint run = 0, column = start; run < count; run++) {
                copy_rows(runs + run, TALL_STRIP, 4 * starts[run].left,
                          (global uchar *)(ulong)PLACE(column), 4 * PANEL, &ahead);
                column += starts[run].left;
            }
        }
    }
}
