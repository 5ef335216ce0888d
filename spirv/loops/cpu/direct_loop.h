/* A direct convolution on a CPU. The results of some lines wait in vectors of channels, and leave
 * in the order in which dst lies. */
#pragma once

#include "direct_work.h"

/* The taps along the width if they are neighbours, and else 0. With them unrolled, a column is
 * loaded once for all the results that take it. */
#define ROW_TAPS SPEC(15)
#define MAX_ROW_TAPS 7

/* The results that are a spread apart take the same taps, from `tap` on. The first result
 * takes that from the staged column `source`. */
typedef struct {
    int column, count, tap, source;
} Phase;

INLINE Phase find_phase(const Direct *p, Share s, int column) {
    const Reach *axis = &p->axes[W];
    if (!with(SPREAD))
        return (Phase){0, s.columns, 0, 0};
    int spread = axis->spread.extent, tap = 0;
    while (tap < taps_of(p, W) && reach_of(axis, s.column + column, tap) % spread)
        tap++;
    int source = reach_of(axis, s.column + column, tap) / spread - s.origin;
    return (Phase){column, divide_up(s.columns - column, spread), tap, source};
}

INLINE void sum_tile(const Direct *p, const Work *work, const Stage *stage, int tap,
                     const vec *source, const vec *weights, vec *to) {
    vec sums[MAX_COLUMNS];
    UNROLLED(c, MAX_COLUMNS, COLUMNS)
        sums[c] = 0.0f;
    for (int row = 0; row < stage->count; row++) {
        const vec *from = source + stage->rows[row].start, *own = weights + stage->rows[row].term;
        UNROLLED(t, MAX_ROW_TAPS, ROW_TAPS) {
            UNROLLED(c, MAX_COLUMNS, COLUMNS)
                sums[c] = fma(from[c * PACE + t], own[t], sums[c]);
        }
        idx taps = p->axes[W].taps.extent;
        _Pragma("nounroll") for (idx t = tap; !ROW_TAPS && t < taps; t += work->period) {
            UNROLLED(c, MAX_COLUMNS, COLUMNS)
                sums[c] = fma(from[c * PACE], own[t], sums[c]);
            from += work->tap_gap;
        }
    }
    UNROLLED(c, MAX_COLUMNS, COLUMNS)
        to[c * (with(SPREAD) ? p->axes[W].spread.extent : 1)] = sums[c];
}

INLINE void prefetch_results(const Task *task, Spot at, int spread) {
    idx step = spread * task->p->epilogue.dst.row * size_of(type_of(DST));
    if (!RESULT_GRAIN && access_of(DST) == RUN)
        prefetch_columns(dst_address(&task->epilogue, at), step, COLUMNS);
}

INLINE void write_results(const Task *task, Results at, Spot spot, vec sums) {
    if (is_plain() && at.lanes == WIDTH && access_of(DST) <= STREAMED)
        store_run(type_of(DST), access_of(DST) == STREAMED, dst_address(&task->epilogue, spot),
                  WIDTH, with_bias(task, spot, sums));
    else
        finish(task, at, spot, sums);
}

/* Writes `count` results of each channel, from the start of a segment of `line` on. */
INLINE void flush(const Task *task, const Work *work, Share s, idx line, int count, vec *results) {
    Spot first = spot_of(task, (Results){line});
    idx room = work->room, ahead = work->result_ahead * size_of(type_of(DST));
    if (!RESULT_GRAIN && !CENTRED && !is_plain()) {
        _Pragma("nounroll") for (int block = 0; block < s.blocks; block++) {
            vec *own = results + block * room;
            for (int column = 0; column < (INTEGER ? count : 0); column++)
                own[column] = as_vec(to_ivec(own[column]));
            Results at = {line, s.channel + block * WIDTH, s.column,
                          min(s.channels - block * WIDTH, WIDTH)};
            complete_rows(&task->epilogue, moved(first, at), count, (const uint *)own, WIDTH);
        }
        return;
    }
    for (int column = 0; column < count; column += RESULT_GRAIN ? WIDTH : 1) {
        _Pragma("nounroll") for (int block = 0; block < s.blocks; block++) {
            int channels = min(s.channels - block * WIDTH, WIDTH);
            const vec *from = results + block * room + column;
            vec turned[WIDTH];
            if (RESULT_GRAIN)
                turn_square(from, channels, turned);
            _Pragma("nounroll") for (int n = 0; n < (RESULT_GRAIN ? channels : 1); n++) {
                Results at = {line, s.channel + block * WIDTH + n, s.column + column,
                              RESULT_GRAIN ? min(count - column, WIDTH) : channels};
                Spot spot = moved(first, at);
                if (RESULT_GRAIN)
                    prefetch_line(dst_address(&task->epilogue, spot) + ahead);
                write_results(task, at, spot, RESULT_GRAIN ? turned[n] : *from);
            }
        }
    }
}

/* Fills a `table` by block and term. Unless they are TWISTED, a term moves all channels alike. */
INLINE void read_weights(const Task *task, Share s, vec *table) {
    const Direct *p = &task->p->direct;
    int terms = p->terms.extent, size = size_of(WEIGHTS_TYPE);
    _Pragma("nounroll") for (int block = 0; block < s.blocks; block++) {
        idx first = s.channel + block * WIDTH, offsets[WIDTH];
        int lanes = min(s.channels - block * WIDTH, WIDTH), zeros[WIDTH];
        _Pragma("nounroll") for (int lane = 0; lane < WIDTH; lane++) {
            idx channel = first + min(lane, lanes - 1);
            offsets[lane] = weight_offset(p, channel, 0);
            zeros[lane] = zero_point(task, WEIGHTS_ZERO_POINTS, channel);
        }
        _Pragma("nounroll") for (int term = 0; term < terms; term++) {
            idx shift = with(TWISTED) ? 0 : weight_offset(p, first, term) - offsets[0];
            _Pragma("nounroll") for (int lane = 0; lane < (with(TWISTED) ? WIDTH : 0); lane++)
                offsets[lane] = weight_offset(p, first + min(lane, lanes - 1), term);
            uvec bits;
            EACH_LANE(lane)
                bits[lane] = read_element(size, task->weights + (offsets[lane] + shift) * size);
            vec values = decode(WEIGHTS_TYPE, bits) - to_vec(vload16(0, zeros));
            table[block * terms + term] = LANE_IDS < lanes ? values : 0.0f;
        }
    }
}

INLINE void convolve(const Task *task, const Work *work, local float *unused) {
    const Direct *p = &task->p->direct;
    Share s = find_share(p, work);
    if (s.line >= s.end)
        return;
    vec staged[STAGE_CAPACITY], results[LINES_CAPACITY], weights[TERMS_CAPACITY];
    int terms = p->terms.extent, spread = with(SPREAD) ? p->axes[W].spread.extent : 1;
    read_weights(task, s, weights);
    Stage stage;
    clear_stage(&stage, p, work, s, staged);
    Piece piece = source_piece(p, work, s, task->src);

    int waiting = 0, lines = 0;
    for (idx index = s.line; index < s.end; index++) {
        Line line = find_line(p, index);
        piece.zero = zero_point(task, SRC_ZERO_POINTS, line.image);
        fill_stage(&stage, p, work, s, piece, line, staged);
        Spot first = spot_of(task, (Results){index});
        for (int column = 0; column < min(spread, s.columns); column++) {
            Phase phase = find_phase(p, s, column);
            for (int block = 0; block < s.blocks; block++) {
                const vec *source = staged + block * inputs_of(p) * work->pitch + phase.source;
                vec *to = results + block * work->room + waiting + phase.column;
                idx channel = s.channel + block * WIDTH;
                for (int n = 0; n < phase.count; n += COLUMNS) {
                    if (column == 0)
                        prefetch_sources(&stage, piece, channel, n * PACE);
                    Results at = {index, channel, s.column + column + n * spread};
                    prefetch_results(task, moved(first, at), spread);
                    sum_tile(p, work, &stage, phase.tap, source + n * PACE, weights + block * terms,
                             to + n * spread);
                }
            }
        }
        waiting += s.columns, lines++;
        idx next = index + 1;
        bool goes_on = s.columns == p->width && next < s.end && split_off(&next, task->p->joined);
        if (!goes_on || waiting >= work->waiting) {
            flush(task, work, s, index + 1 - lines, waiting, results);
            waiting = lines = 0;
        }
    }
}
