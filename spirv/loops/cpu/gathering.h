/* Packing for factors that may be gathered. Runs are copied from wherever they lie: straight into
 * rows of words, or else into a small matrix, which is then packed as any other. */
#pragma once

#include "packing.h"

/* A run is copied in pieces of so many bytes, so the last may reach that far past its end. */
#define PIECE_BYTES 64
#define STAGE_ROWS (MAX_VECTORS * WIDTH)
/* A multiple of every PANEL, and of the depth of every square. */
#define STAGE_LENGTH 192

/* With `converts`, values become operands, and otherwise they keep their type. */
INLINE int gathered_size(Factor f, bool converts) {
    return converts ? WORD_OPERAND.size : size_of(type_of(f.traits));
}

INLINE uvec read_gathered(Factor f, idx offset, int lanes) {
    int type = type_of(f.traits), size = size_of(type);
    const global uchar *address = factor_address(f, offset);
    if (reads_at_once(f, offset, lanes))
        return read_run(size, address, WIDTH);
    if (!is(f, WHOLE) && lane_step(f) == 2 && offset + 2 * WIDTH <= f.layout->span)
        return (uvec)(read_run(size, address, WIDTH).even,
                      read_run(size, address + WIDTH * size, WIDTH).even);
    return read_lanes(f.values, type, offset, lane_step(f), lanes);
}

/* It prefetches what lies `ahead` bytes further on. */
INLINE void copy_run(Factor f, bool converts, idx offset, int length, global uchar *to, idx ahead) {
    int size = gathered_size(f, converts);
    if (is(f, WHOLE) && (!converts || is_native(f, WORD_OPERAND)) &&
        !RARELY(offset + length + PIECE_BYTES > f.layout->span)) {
        const global uchar *from = factor_address(f, offset);
        int n = 0;
        _Pragma("nounroll") do {
            prefetch_line(from + ahead + n);
            write_run(4, false, to + n, WIDTH, read_run(4, from + n, WIDTH));
        }
        while ((n += PIECE_BYTES) < length * size)
            ;
        return;
    }
    _Pragma("nounroll") for (int n = 0; n < length; n += WIDTH) {
        idx at = offset + n * lane_step(f);
        prefetch_line(factor_address(f, at) + ahead);
        uvec bits = read_gathered(f, at, min(length - n, WIDTH));
        bits = converts ? operands_of(f, WORD_OPERAND, bits, 0, 0, WIDTH) : bits;
        write_run(size, false, to + n * size, WIDTH, bits);
    }
}

INLINE void clear_run(global uchar *to, int bytes) {
    _Pragma("nounroll") for (int n = 0; n < bytes; n += PIECE_BYTES)
        write_run(4, false, to + n, WIDTH, 0);
}

/* The share of index `i` across, which follows that of `share`. */
INLINE Share next_across(Factor f, Share share, idx i) {
    if (RARELY(--share.left <= 0))
        return share_of(f.gather, f.traits, false, i);
    share.offset += f.gather->across.steps[0];
    share.coordinates[0] += f.gather->edges[0].stride;
    return share;
}

/* The indices from `from` to `end` along, for each of `count` across. Rows start `pitch` bytes
 * apart, and end in PIECE_BYTES of zeros. */
INLINE void gather_rows(Factor f, bool converts, idx first, int count, idx from, idx end,
                        void *rows, int pitch) {
    int size = gathered_size(f, converts);
    global uchar *to = (global uchar *)(ulong)rows;
    /* The next rows are likely to follow at the same distance. */
    idx ahead = count * f.gather->across.steps[0] * size_of(type_of(f.traits));
    Share across[STAGE_ROWS];
    Share share = share_of(f.gather, f.traits, false, first);
    _Pragma("nounroll") for (int n = 0; n < count; n++) {
        across[n] = share;
        share = next_across(f, share, first + n + 1);
    }
    while (from < end) {
        Share along = share_of(f.gather, f.traits, true, from);
        int length = min(along.left, end - from);
        _Pragma("nounroll") for (int n = 0; n < count; n++) {
            if (RARELY(!is_in_image(f.gather, f.traits, &along, across + n)))
                clear_run(to + n * pitch, length * size);
            else
                copy_run(f, converts, f.start + along.offset + across[n].offset, length,
                         to + n * pitch, ahead);
        }
        from += length;
        to += length * size;
    }
    _Pragma("nounroll") for (int n = 0; n < count; n++) clear_run(to + n * pitch, PIECE_BYTES);
}

/* As pack_rows if `by_lines`, and else as pack_panels, whose `length` is then the `pitch`. */
INLINE void pack_staged(Factor f, idx first, int lines, idx k, idx end, uint *to, idx pitch,
                        bool by_lines) {
    uvec stage[STAGE_ROWS * (STAGE_LENGTH / WIDTH + 1)];
    bool is_along = is(f, ALONG_DEPTH);
    int size = gathered_size(f, false), spacing = STAGE_LENGTH + PIECE_BYTES / size;
    FactorLayout layout = {{.row = is_along ? spacing : 1, .column = is_along ? 1 : spacing}};
    layout.span = STAGE_ROWS * spacing;
    Factor staged = {(const global uchar *)(ulong)stage, .layout = &layout,
                     .traits = (f.traits & (GATHERED - 1)) | WHOLE};
    int most_lines = is_along ? PANEL : STAGE_LENGTH;
    int most_depth = is_along ? STAGE_LENGTH : WIDTH * PER_WORD;
    _Pragma("nounroll") for (int line = 0; line < lines; line += most_lines) {
        _Pragma("nounroll") for (idx from = k; from < end; from += most_depth) {
            int count = min(lines - line, most_lines), depth = min(end - from, (idx)most_depth);
            idx along = is_along ? from : first + line, word = (from - k) / PER_WORD;
            gather_rows(f, false, is_along ? first + line : from, is_along ? count : depth, along,
                        along + (is_along ? depth : count), stage, spacing * size);
            if (by_lines)
                pack_rows(staged, 0, count, 0, depth, to + line * pitch + word, pitch);
            else
                pack_panels(staged, 0, count, 0, depth, to + line * pitch + word * PANEL, pitch);
        }
    }
}

INLINE void take_rows(Factor f, idx first, int rows, idx k, idx end, uint *to, int pitch) {
    if (!is(f, GATHERED))
        pack_rows(f, first, rows, k, end, to, pitch);
    else if (is(f, ALONG_DEPTH))
        gather_rows(f, true, first, rows, k, end, to, pitch * sizeof(*to));
    else
        pack_staged(f, first, rows, k, end, to, pitch, true);
}

INLINE void take_panels(Factor f, idx first, int columns, idx k, idx end, uint *to, idx length) {
    if (is(f, GATHERED))
        pack_staged(f, first, columns, k, end, to, length, false);
    else
        pack_panels(f, first, columns, k, end, to, length);
}
