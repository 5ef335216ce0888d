/* The gradient of a direct convolution's weights on a CPU. Each work-item sums one part. */
#pragma once

#include "direct_work.h"

/* Adds `count` windows, whose `factors` stay in registers for all the terms. */
INLINE void add_windows(const Direct *p, const Work *work, const Stage *stage, const vec *source,
                        const vec *factors, const int count, vec *sums) {
    vec held[MAX_COLUMNS];
    UNROLLED(c, MAX_COLUMNS, count)
        held[c] = factors[c];
    for (int row = 0; row < stage->count; row++) {
        const vec *from = source + stage->rows[row].start;
        vec *own = sums + stage->rows[row].term;
        _Pragma("nounroll") for (idx t = 0; t < p->axes[W].taps.extent; t++) {
            vec sum = from[0] * held[0];
            UNROLLED(c, MAX_COLUMNS - 1, count - 1)
                sum = fma(from[(c + 1) * PACE], held[c + 1], sum);
            own[t] += sum;
            from += work->tap_gap;
        }
    }
}

INLINE void correlate(const Direct *p, const Work *work, const global uchar *image,
                      const global uchar *pooled, global float *partials, idx part_step,
                      local float *unused) {
    Share s = find_share(p, work);
    if (s.line >= s.end)
        return;
    vec staged[STAGE_CAPACITY], factors[LINES_CAPACITY], sums[TERMS_CAPACITY];
    int terms = p->terms.extent;
    for (int n = 0; n < s.blocks * terms; n++)
        sums[n] = 0.0f;
    Stage stage;
    clear_stage(&stage, p, work, s, staged);
    Piece piece = source_piece(p, work, s, image);
    Piece windows = {pooled,    p->result, POOLED, RESULT_GRAIN, s.column,
                     s.columns, 1,         false,  work->room,   work->result_ahead};

    for (idx index = s.line; index < s.end; index++) {
        Line line = find_line(p, index);
        fill_stage(&stage, p, work, s, piece, line, staged);
        stage_row(p, s, windows, line, factors);
        idx step = p->result.spatial[W];
        idx next = line_offset(&p->result, line) + p->result.spatial[H] + s.column * step;
        for (int block = 0; block < s.blocks; block++) {
            const vec *source = staged + block * inputs_of(p) * work->pitch;
            const vec *own = factors + block * work->room;
            int n = 0;
            for (idx channel = s.channel + block * WIDTH; n + COLUMNS <= s.columns; n += COLUMNS) {
                prefetch_sources(&stage, piece, channel, n * PACE);
                prefetch_columns(address_in(windows, next + channel + n * step),
                                 step * size_of(type_of(POOLED)),
                                 RESULT_GRAIN || windows.ahead ? 0 : COLUMNS);
                add_windows(p, work, &stage, source + n * PACE, own + n, COLUMNS,
                            sums + block * terms);
            }
            for (; n < s.columns; n++)
                add_windows(p, work, &stage, source + n * PACE, own + n, 1, sums + block * terms);
        }
    }
    partials += s.part * part_step;
    for (int term = 0; term < terms; term++) {
        for (int n = 0; n < s.channels; n++)
            partials[weight_offset(p, s.channel + n, term)] = *lane_of(sums, terms, n, term);
    }
}
