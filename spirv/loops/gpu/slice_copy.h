/* Filling a Slice. Each work-item takes a few chunks of the factor's memory. A chunk that needs no
 * change goes straight to local memory where the device can do that, and any other waits in
 * registers while the unit multiplies. What lies beside the factor becomes zeros. */
#pragma once

#include "slice.h"

#define MAX_HELD_CHUNKS 4
#define MAX_COPIED_CHUNKS 8
#define TURNED_RUN 16

/* The part of a factor that a tile reads. A step that `is_inside` needs no test of its edges. */
typedef struct {
    Factor factor;
    idx first;
    int lines;
    idx end;
    bool is_inside;
#ifdef GATHERED_FACTORS
    Share *of_lines; /* for each of the work-item's chunks */
#endif
} Source;

typedef struct {
    uvec raw[MAX_HELD_CHUNKS];
} Held;

/* `lanes` of its elements are inside the factor. */
typedef struct {
    int line, k, lanes;
    bool exists;
} Chunk;

#define SLICE_OPERAND ((Operand){OPERAND_TYPE, OPERAND_SIZE})

INLINE bool is_unchanged(Factor f, Slice s) {
    return is(f, WHOLE) && is_native(f, SLICE_OPERAND) && is(f, ALONG_DEPTH) == s.by_lines;
}

INLINE bool is_copied(Factor f, Slice s) {
#ifdef HAS_ASYNC_COPIES
    return is_unchanged(f, s);
#else
    return false;
#endif
}

INLINE int chunk_width(Factor f, Slice s) {
    return is_copied(f, s) ? VECTOR_BYTES >> log2_of(OPERAND_SIZE) : OPERAND_SIZE == 4 ? 4 : WIDTH;
}

INLINE int chunk_count(Factor f, Slice s) {
    return max((s.lines * STEP_DEPTH >> log2_of(chunk_width(f, s))) / GROUP_SIZE, 1);
}

INLINE Chunk chunk_of(Source from, Slice s, idx k, int n) {
    bool is_along = is(from.factor, ALONG_DEPTH);
    int width = chunk_width(from.factor, s), length = is_along ? STEP_DEPTH : s.lines;
    int member = (get_local_id(0) & (GROUP_SIZE - 1)) * width;
    int inner = member & (length - 1);
    int outer = (member >> log2_of(length)) + (n * GROUP_SIZE * width >> log2_of(length));
    /* Words that are turned as they land share few banks, so neighbours take short runs. */
    if (OPERAND_SIZE == 4 && is_along && !s.by_lines && length > TURNED_RUN) {
        int number = member + n * GROUP_SIZE * width;
        outer = number / TURNED_RUN & (s.lines - 1);
        inner = number % TURNED_RUN + (number / TURNED_RUN >> log2_of(s.lines)) * TURNED_RUN;
    }
#ifdef GATHERED_FACTORS
    /* Where the lanes lie apart, the neighbours across are the ones that may share a sector. */
    if (!is(from.factor, WHOLE)) {
        int others = is_along ? s.lines : STEP_DEPTH;
        int number = (get_local_id(0) & (GROUP_SIZE - 1)) + n * GROUP_SIZE;
        outer = number & (others - 1);
        inner = (number >> log2_of(others)) * width;
    }
#endif
    Chunk chunk = {is_along ? outer : inner, is_along ? inner : outer};
    int lines = from.lines - chunk.line, depths = min(from.end - k, (idx)STEP_DEPTH) - chunk.k;
    chunk.lanes = (is_along ? lines : depths) > 0 ? clamp(is_along ? depths : lines, 0, width) : 0;
    chunk.exists = s.lines * STEP_DEPTH >= GROUP_SIZE * width || member < s.lines * STEP_DEPTH;
    chunk.lanes = !from.is_inside ? chunk.lanes : chunk.exists ? width : 0;
    return chunk;
}

#ifdef GATHERED_FACTORS
/* A chunk's line is the same in every step, but compilers would work out its share each time. */
INLINE void share_lines(Source *from, Slice s, Share *room) {
    Factor f = from->factor;
    from->of_lines = room;
    UNROLLED(n, MAX_COPIED_CHUNKS, MAX_COPIED_CHUNKS) {
        idx line = from->first + chunk_of(*from, s, 0, n).line;
        room[n] = share_of(f.gather, f.traits, !is(f, ALONG_DEPTH), line);
    }
}
#endif

/* The offset of chunk `n`. One of a gathered factor, which lies within one run, loses the lanes
 * that are padding, and with `at_edges` all of them if it is outside the image. */
INLINE idx locate_chunk(Source from, idx k, int n, Chunk *c, bool at_edges) {
    Factor f = from.factor;
    k += c->k;
#ifdef GATHERED_FACTORS
    if (is(f, GATHERED)) {
        bool is_along = is(f, ALONG_DEPTH);
        Share of_line = from.of_lines[n], of_depth = share_of(f.gather, f.traits, is_along, k);
        if (is_padded(f.traits))
            c->lanes = (is_along ? of_line.left : of_depth.left) > 0
                           ? clamp(is_along ? of_depth.left : of_line.left, (idx)0, (idx)c->lanes)
                           : 0;
        if (at_edges)
            c->lanes = is_in_image(f.gather, f.traits, &of_line, &of_depth) ? c->lanes : 0;
        return f.start + of_line.offset + of_depth.offset;
    }
#endif
    return factor_offset(f, from.first + c->line, k);
}

INLINE void hold_chunk(Source from, Slice s, idx k, int n, Held *held) {
    Chunk c = chunk_of(from, s, k, n);
    idx offset = locate_chunk(from, k, n, &c, true);
    held->raw[n] = 0;
    if (c.lanes > 0)
        held->raw[n] = read_at(from.factor, offset, c.lanes, chunk_width(from.factor, s));
}

#ifdef HAS_ASYNC_COPIES
/* Those of one `round` of so many. Past the end of the depth they become zeros. */
INLINE void copy_chunks(Source from, Slice s, idx k, int round, int rounds) {
    Factor f = from.factor;
    /* A work-item's chunks are evenly spaced, unless they are gathered. */
    Chunk first = chunk_of(from, s, k, 0), second = chunk_of(from, s, k, 1);
    idx offset = factor_offset(f, from.first + first.line, k + first.k);
    idx step = factor_offset(f, from.first + second.line, k + second.k) - offset;
    const global uchar *address = factor_address(f, offset);
    UNROLLED(n, MAX_COPIED_CHUNKS, is_copied(f, s) ? chunk_count(f, s) : 0) {
        Chunk c = chunk_of(from, s, k, n);
#ifdef GATHERED_FACTORS
        if (is(f, GATHERED))
            address = factor_address(f, locate_chunk(from, k, n, &c, true));
#endif
        if (c.exists && (n & (rounds - 1)) == round)
            start_copy(place_in(s, c.line, c.k), address, c.lanes * OPERAND_SIZE);
        address += (size_t)(uidx)step * OPERAND_SIZE;
    }
}
#endif

INLINE void start_chunks(Source from, Slice s, idx k, Held *held) {
#ifdef HAS_ASYNC_COPIES
    copy_chunks(from, s, k, 0, 1);
#endif
    REPEATED(n, MAX_HELD_CHUNKS, is_copied(from.factor, s) ? 0 : chunk_count(from.factor, s),
             hold_chunk(from, s, k, n, held));
}

INLINE uvec as_words(uvec bits) {
    if (OPERAND_SIZE == 2)
        bits.lo = bits.even >> 16 | bits.odd;
    if (OPERAND_SIZE == 1)
        bits.s01 = bits.s04 >> 24 | bits.s15 >> 16 | bits.s26 >> 8 | bits.s37;
    return bits;
}

/* Of 16 bytes, or of 8 if they are bytes. */
INLINE void store_words(local uchar *to, uvec words) {
    if (OPERAND_SIZE == 1)
        *(local uint2 *)to = words.s01;
    else
        *(local uint4 *)to = words.lo;
}

INLINE void land_chunk(Source from, Slice s, idx k, int n, uvec raw) {
    Factor f = from.factor;
    Chunk c = chunk_of(from, s, k, n);
    int width = chunk_width(f, s);
    local uchar *to = place_in(s, c.line, c.k);
    if (!c.exists)
        return;
    /* Outside the image, zeros have been held. */
    locate_chunk(from, k, n, &c, false);
    if (is_unchanged(f, s) && c.lanes == width) {
        store_words(to, raw);
        return;
    }
    uvec bits = 0;
    if (c.lanes > 0)
        bits = operands_of(f, SLICE_OPERAND, raw, from.first + c.line, k + c.k, c.lanes);
    bits = first_lanes(bits, c.lanes);
    if (is(f, ALONG_DEPTH) == s.by_lines) {
        store_words(to, as_words(bits));
        return;
    }
    UNROLLED(lane, WIDTH, width) {
        local uchar *at = to + lane * pitch_of(s);
        if (OPERAND_SIZE == 4)
            *(local uint *)at = bits[lane];
        else if (OPERAND_SIZE == 2)
            *(local ushort *)at = bits[lane] >> 16;
        else
            *at = bits[lane] >> 24;
    }
}

INLINE void land_chunks(Source from, Slice s, idx k, const Held *held) {
    REPEATED(n, MAX_HELD_CHUNKS, is_copied(from.factor, s) ? 0 : chunk_count(from.factor, s),
             land_chunk(from, s, k, n, held->raw[n]));
}

INLINE Source inside(Source from) {
    from.is_inside = true;
    return from;
}

/* After a test for equality, LLVM would use the variable in place of the constant. */
INLINE bool is_inside(Source from, Slice s, idx k) {
    return from.lines >= s.lines && k + STEP_DEPTH <= from.end;
}

INLINE void start_filling(Source from, Slice s, idx k, Held *held) {
    if (is_inside(from, s, k))
        start_chunks(inside(from), s, k, held);
    else
        start_chunks(from, s, k, held);
}

INLINE void end_filling(Source from, Slice s, idx k, const Held *held) {
    if (is_inside(from, s, k))
        land_chunks(inside(from), s, k, held);
    else
        land_chunks(from, s, k, held);
}
