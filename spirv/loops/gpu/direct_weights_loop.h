/* The gradient of a direct convolution's weights on a GPU. A work-item sums the taps of one chunk
 * over its share of the tiles. The chunks of a window are in one work-group, where they find each
 * other's rows in the cache. */
#pragma once

#include "direct_work.h"

/* A chunk of the window, in one of its rows. */
typedef struct {
    int chunk, input, height, depth;
} Chunk;

INLINE Chunk find_chunk(const Direct *p, const Work *work, idx index) {
    int chunk = with(CHUNKED) ? split_off(&index, work->chunks.taps) : 0;
    int input = with(GROUPED) ? split_off(&index, p->inputs) : 0;
    int height = split_off(&index, p->axes[H].taps);
    return (Chunk){chunk, input, height, index};
}

INLINE void add_tile(const Direct *p, const Work *work, Rows image, Rows pooled, idx channel,
                     Chunk taps, idx index, float4 *sums) {
    int column = split_off(&index, work->tiles) * COLUMNS;
    Line line = find_line(p, index);
    Line from = {line.image, source_of(p, D, line.depth, taps.depth),
                 source_of(p, H, line.height, taps.height)};
    int origin = origin_of(p, work, column, taps.chunk);
    if ((from.depth | from.height) < 0 || (PACE == ANY_PACE && origin < 0))
        return;
    Places row, factors;
    idx source = source_channel(p, channel, taps.input) * p->source.channel;
    read_row(image, line_offset(&p->source, from) + source, origin, false, 0.0f, &row);
    idx offset = line_offset(&p->result, line) + channel * p->result.channel;
    read_row(pooled, offset, column, false, 0.0f, &factors);
    UNROLLED(c, MAX_COLUMNS, COLUMNS) {
        /* A window past the last would take NaN from the image to taps that never meet it. */
        if (with(RAGGED) && column + c >= p->width)
            continue;
        EACH_SLOT(slot)
        sums[slot + HALO] = fma(operand_of(&row, c, slot), factors.at[c + HALO], sums[slot + HALO]);
    }
}

/* `boxes` holds the sums by slot, row, vector, lane and member. */
INLINE void merge_members(const Direct *p, const Work *work, idx first, idx first_row,
                          const local float *boxes, global float *part) {
    int members = work->members.extent, count = SLOTS * work->rows.extent * work->vectors.extent;
    for (int n = get_local_id(0); n < count * CHANNELS; n += GROUP_SIZE) {
        idx slot = n >> log2_of(CHANNELS);
        idx channel = first + split_off(&slot, work->vectors) * CHANNELS + (n & (CHANNELS - 1));
        Chunk taps = find_chunk(p, work, first_row + split_off(&slot, work->rows));
        int tap = tap_in(p, work, taps.chunk, slot + FIRST_SLOT);
        if (tap < 0 || channel >= p->channels || taps.depth >= taps_of(p, D))
            continue;
        float sum = 0.0f;
        for (int member = 0; member < members; member++)
            sum += boxes[n * members + member];
        int term = first_term(p, taps.depth, taps.height, taps.input) + tap;
        part[weight_offset(p, channel, term)] = sum;
    }
}

INLINE void correlate(const Direct *p, const Work *work, const global uchar *image,
                      const global uchar *pooled, global float *partials, idx part_step,
                      local float *boxes) {
    Seat seat = find_seat(work);
    idx part = group_index();
    idx first = split_off(&part, work->blocks) * work->vectors.extent * CHANNELS;
    idx first_row = split_off(&part, work->bands) * work->rows.extent;
    idx channel = first + seat.vector * CHANNELS, tiles = p->lines * work->tiles.extent;
    Chunk taps = find_chunk(p, work, first_row + seat.rest);
    bool is_seated = seat.rest < work->rows.extent;
    bool is_busy = is_seated && channel < p->channels && taps.depth < taps_of(p, D);
    Rows factors = {pooled,           POOLED,
                    RESULT_GRAIN,     0,
                    COLUMNS,          with(RAGGED) ? 0 : -1,
                    p->width,         p->result.spatial[W],
                    p->result.channel};

    float4 sums[MAX_SLOTS];
    UNROLLED(slot, MAX_SLOTS, MAX_SLOTS)
        sums[slot] = 0.0f;
    idx end = is_busy ? min((part + 1) * work->run, tiles) : 0;
    _Pragma("nounroll") for (idx tile = part * work->run + seat.member; tile < end;
                             tile += work->members.extent)
        add_tile(p, work, source_rows(p, image), factors, channel, taps, tile, sums);

    EACH_SLOT(slot) {
        int row = (slot - FIRST_SLOT) * work->rows.extent + seat.rest;
        int box = (row * work->vectors.extent + seat.vector) * CHANNELS;
        UNROLLED(lane, MAX_CHANNELS, is_seated ? CHANNELS : 0)
            boxes[(box + lane) * work->members.extent + seat.member] = sums[slot + HALO][lane];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (part * work->run < tiles)
        merge_members(p, work, first, first_row, boxes, partials + (size_t)part * part_step);
}
