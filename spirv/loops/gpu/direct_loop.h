/* A direct convolution on a GPU. A work-group keeps its channels' weights in local memory, and
 * leaves it to the cache that neighbouring lines read the same rows. */
#pragma once

#include "direct_work.h"

/* Keeps apart the banks of the terms that are staged together. */
#define WEIGHTS_PADDING 4
#define WEIGHTS_IN_FLIGHT 4

INLINE int weights_pitch(const Work *work) {
    return work->vectors.extent * MAX_CHANNELS + WEIGHTS_PADDING;
}

INLINE void stage_weights(const Task *task, const Work *work, idx first, local float *table) {
    const Direct *p = &task->p->direct;
    int count = min(work->vectors.extent * CHANNELS, p->channels - first) * p->terms.extent;
    for (int n = get_local_id(0); n < count; n += WEIGHTS_IN_FLIGHT * GROUP_SIZE) {
        float values[WEIGHTS_IN_FLIGHT];
        int places[WEIGHTS_IN_FLIGHT];
        UNROLLED(k, WEIGHTS_IN_FLIGHT, WEIGHTS_IN_FLIGHT) {
            idx channel = min(n + k * GROUP_SIZE, count - 1);
            idx term = split_off(&channel, p->terms);
            values[k] = read_weight(task, first + channel, term);
            places[k] = term * weights_pitch(work) + (channel >> log2_of(CHANNELS)) * MAX_CHANNELS +
                        (channel & (CHANNELS - 1));
        }
        UNROLLED(k, WEIGHTS_IN_FLIGHT, WEIGHTS_IN_FLIGHT) {
            if (n + k * GROUP_SIZE < count)
                table[places[k]] = values[k];
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

/* Adds one row of the source, whose `weights` start at the row's first tap. */
INLINE void add_row(const Task *task, const Work *work, idx offset, int column, float zero,
                    const local float *weights, float4 *sums) {
    const Direct *p = &task->p->direct;
    _Pragma("nounroll") for (int chunk = 0; chunk < chunks_of(work); chunk++) {
        int origin = origin_of(p, work, column, chunk);
        if (PACE == ANY_PACE && origin < 0)
            continue;
        Places row;
        bool is_centred = CENTRED >> SRC_ZERO_POINTS & 1;
        read_row(source_rows(p, task->src), offset, origin, is_centred, zero, &row);
        EACH_SLOT(slot) {
            int tap = tap_in(p, work, chunk, slot);
            if (tap < 0)
                continue;
            float4 weight = *(const local float4 *)(weights + tap * weights_pitch(work));
            UNROLLED(c, MAX_COLUMNS, COLUMNS) {
                if (meets(c, slot))
                    sums[c] = fma(operand_of(&row, c, slot), weight, sums[c]);
            }
        }
    }
}

INLINE void store_pieces(global uchar *address, int step, const int count, int lanes, uvec bits) {
    int size = size_of(type_of(DST));
    UNROLLED(piece, MAX_COLUMNS / count, RESULT_GRAIN == count ? MAX_COLUMNS : 0) {
        uvec own = 0;
        UNROLLED(n, WIDTH, count)
            own[n] = bits[piece * count + n];
        if (piece * count < COLUMNS && piece * count < lanes)
            write_run(size, false, address + piece * count * step * size, count, own);
    }
}

/* The `n`th vector of a tile: one of its channels if there is a RESULT_GRAIN, or else a column. */
INLINE vec vector_of(const float4 *sums, const int n) {
    vec values = (vec)(sums[n], (float4)0.0f);
    UNROLLED(c, MAX_COLUMNS, RESULT_GRAIN ? COLUMNS : 0)
        values[c] = sums[c][n % MAX_CHANNELS];
    return values;
}

INLINE void store_plainly(const Task *task, Results at, int columns, float4 *sums) {
    Spot spot = spot_of(task, at);
    const Strides *strides = &task->p->epilogue.dst;
    int type = type_of(DST), size = size_of(type);
    global uchar *address = dst_address(&task->epilogue, spot);
    float4 bias = 0.0f;
    UNROLLED(lane, MAX_CHANNELS, has(BIAS) ? CHANNELS : 0) {
        Results own = {at.line, at.channel + lane, at.column, 1};
        bias[lane] = with_bias(task, spot_of(task, own), 0.0f).s0;
    }
    UNROLLED(c, MAX_COLUMNS, has(BIAS) ? COLUMNS : 0)
        sums[c] += bias;
    UNROLLED(c, MAX_COLUMNS, RESULT_GRAIN ? 0 : COLUMNS) {
        if (c < columns)
            store_run(type, false, address + (long)strides->row * (c * size), CHANNELS,
                      (vec)(sums[c], sums[c]));
    }
    UNROLLED(lane, MAX_CHANNELS, RESULT_GRAIN ? CHANNELS : 0) {
        uvec bits = encode(type, vector_of(sums, lane));
        global uchar *row = address + (long)strides->row * (lane * size);
        int step = RESULT_GRAIN > 1 ? 1 : strides->column;
        store_pieces(row, step, 8, columns, bits);
        store_pieces(row, step, 4, columns, bits);
        store_pieces(row, step, 2, columns, bits);
        store_pieces(row, step, 1, columns, bits);
    }
}

/* The vectors take turns in the first one's registers, so that the epilogue stands once. */
INLINE void finish_tile(const Task *task, Results at, int columns, float4 *sums) {
    _Pragma("nounroll") for (int n = 0; n < (RESULT_GRAIN ? CHANNELS : columns); n++) {
        finish(task, at, spot_of(task, at), vector_of(sums, 0));
        at.channel += RESULT_GRAIN != 0;
        at.column += RESULT_GRAIN == 0;
        UNROLLED(c, MAX_COLUMNS, COLUMNS)
            sums[c] = RESULT_GRAIN ? sums[c].s1230 : sums[(c + 1) % MAX_COLUMNS];
    }
}

INLINE void convolve(const Task *task, const Work *work, local float *table) {
    const Direct *p = &task->p->direct;
    Seat seat = find_seat(work);
    idx part = group_index();
    idx first = split_off(&part, work->blocks) * work->vectors.extent * CHANNELS;
    stage_weights(task, work, first, table);
    idx channel = first + seat.vector * CHANNELS;
    if (seat.rest || channel >= p->channels)
        return;
    table += seat.vector * MAX_CHANNELS;
    idx end = min((part + 1) * work->run, p->lines * work->tiles.extent);
    _Pragma("nounroll") for (idx tile = part * work->run + seat.member; tile < end;
                             tile += work->members.extent) {
        idx index = tile;
        int column = split_off(&index, work->tiles) * COLUMNS;
        Line line = find_line(p, index);
        float zero = zero_point(task, SRC_ZERO_POINTS, line.image);
        float4 sums[MAX_COLUMNS];
        UNROLLED(c, MAX_COLUMNS, MAX_COLUMNS)
            sums[c] = 0.0f;
        EACH_TAP(d, p, D, line.depth) {
            EACH_TAP(h, p, H, line.height) {
                Line from = {line.image, source_of(p, D, line.depth, d),
                             source_of(p, H, line.height, h)};
                _Pragma("nounroll") for (int input = 0; input < inputs_of(p); input++) {
                    idx offset = line_offset(&p->source, from) +
                                 source_channel(p, channel, input) * p->source.channel;
                    add_row(task, work, offset, column, zero,
                            table + first_term(p, d, h, input) * weights_pitch(work), sums);
                }
            }
        }
        int columns = with(RAGGED) ? min((int)p->width - column, COLUMNS) : COLUMNS;
        Results at = {index, channel, column, RESULT_GRAIN ? columns : CHANNELS};
        if (is_plain())
            store_plainly(task, at, columns, sums);
        else
            finish_tile(task, at, columns, sums);
    }
}
