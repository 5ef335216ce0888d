/* What layer_norm_backward.cl does, for a large and dense matrix whose columns are summed too. It
 * holds g and z as floats from the sums to the result. Terms are times HEADROOM, and join a row's
 * sums as shares of their mean, so only a member's own few terms may need a second attempt. */
// build: gpu
// build: sm_90 ptx=8.1
#define SOURCES 2
#include <row_stream.h>

#include "common/range.h"

#include <layer_norm_stream.h>

#define SUMS_SHIFT SPEC(19)

typedef struct {
    const Params *p;
    const global void *src, *diff_dst, *scale;
    const global float *mean, *variance;
} Task;

typedef struct {
    Columns scale, diff_scale, diff_shift;
} Held;

enum Statistic { VARIANCE, MEAN };

INLINE Held hold(const Task *task, Seat seat) {
    return (Held){HAS_SCALE ? load_columns(seat, task->scale, SCALE_TYPE) : 1.0f, 0.0f, 0.0f};
}

INLINE void fetch_tile(const Task *task, Seat seat, idx row, int stage) {
    local uchar *gate = gate_of(seat, stage);
    fetch_box(tile_of(seat, task->src, row, stage, 0), gate);
    fetch_box(tile_of(seat, task->diff_dst, row, stage, 1), gate);
    fetch_box(per_row_of(seat, task->variance, row, stage, VARIANCE), gate);
    if (!RMS)
        fetch_box(per_row_of(seat, task->mean, row, stage, MEAN), gate);
}

INLINE void take_row(const Task *task, Seat seat, Held *held, Row row, int *merges) {
    Columns g = 0.0f, z = 0.0f;
    float2 sums = 0.0f;
    float s = 0.0f;
    if (row.exists) {
        s = rsqrt(read_per_row(seat, row, VARIANCE) + task->p->eps);
        z = read_columns(seat, row, 0);
        z = (RMS ? z : z - read_per_row(seat, row, MEAN)) * s;
        g = read_columns(seat, row, 1) * HEADROOM;
        EACH_COLUMN(c) {
            z[c] = has_column(seat, c) ? z[c] : 0.0f;
            held->diff_scale[c] = fma(g[c], z[c], held->diff_scale[c]);
            held->diff_shift[c] += g[c];
            g[c] *= held->scale[c];
            sums = (float2)(fma(g[c], z[c], sums.x), RMS ? 0.0f : sums.y + g[c]);
        }
    }
    sums *= task->p->inverse_length;
    if (RARELY(!(fabs(sums.x) + fabs(sums.y) < INFINITY))) {
        sums = 0.0f;
        EACH_COLUMN(c) {
            float share = g[c] * task->p->inverse_length;
            sums = (float2)(fma(share, z[c], sums.x), RMS ? 0.0f : sums.y + share);
        }
    }
    sums = sum_over_team(seat, sums, merges);
    Columns y = fma(z, (Columns)-sums.x, RMS ? g : g - sums.y) * (s / HEADROOM);
    if (row.exists)
        write_columns(seat, row, y);
}

#include <row_stream_loop.h>

KERNEL layer_norm_backward_stream(Params p, local uint4 *shared, global float *partials,
                                  global void *diff_src, const global void *src,
                                  const global void *diff_dst, const global float *mean,
                                  const global float *variance, const global void *scale) {
    Seat seat = take_seat(&p.shape, (local uchar *)shared);
    Task task = {&p, src, diff_dst, scale, mean, variance};
    Held held = stream_rows(&task, seat, diff_src);
    partials += seat.band * p.shape.length;
    save_columns(seat, held.diff_scale, partials);
    if (SUMS_SHIFT)
        save_columns(seat, held.diff_shift, partials + p.shape.bands * p.shape.length);
}
