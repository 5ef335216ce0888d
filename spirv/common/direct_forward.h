/* A direct convolution's weights, zero points and epilogue.
 *
 * Bytes are multiplied as floats too: the planner takes only windows whose sums stay exact. */
#pragma once

#include "epilogue.h"

#include <direct_work.h>

#define WEIGHTS_TYPE SPEC(28)
/* The bits of SRC_ZERO_POINTS and WEIGHTS_ZERO_POINTS, which the epilogue never sees. */
#define CENTRED SPEC(29)

/* To the epilogue, `joined` lines are one matrix of the batch. Its columns are the places in them
 * if there is a RESULT_GRAIN, and otherwise the channels. */
typedef struct {
    Direct direct;
    Shape shape;
    EpilogueLayout epilogue;
    Work work;
    Axis joined;
    idx src_zero_step, weights_zero_step; /* by image, and by channel */
} Params;

typedef struct {
    const Params *p;
    const global uchar *src, *weights;
    Epilogue epilogue;
} Task;

INLINE int zero_point(const Task *task, int option, idx index) {
    idx step = option == SRC_ZERO_POINTS ? task->p->src_zero_step : task->p->weights_zero_step;
    const global int *points = (const global int *)task->epilogue.options[option];
    return CENTRED >> option & 1 ? points[index * step] : 0;
}

INLINE float read_weight(const Task *task, idx channel, idx term) {
    idx offset = weight_offset(&task->p->direct, channel, term);
    uint bits =
        read_element(size_of(WEIGHTS_TYPE), element_at(WEIGHTS_TYPE, task->weights, offset));
    return decode(WEIGHTS_TYPE, bits).s0 - zero_point(task, WEIGHTS_ZERO_POINTS, channel);
}

INLINE long read_byte(int type, const global uchar *data, idx offset) {
    return decode_integers(type, read_element(1, element_at(type, data, offset))).s0;
}

/* One sum in integers. It saturates, as the products' do. */
INLINE long sum_exactly(const Task *task, idx line_index, idx channel, int column) {
    const Direct *p = &task->p->direct;
    Line line = find_line(p, line_index);
    long src_zero = zero_point(task, SRC_ZERO_POINTS, line.image);
    long weights_zero = zero_point(task, WEIGHTS_ZERO_POINTS, channel);
    long products = 0, centred_weights = 0;
    _Pragma("nounroll") for (idx term = 0; term < p->terms.extent; term++) {
        idx rest = term;
        int w = source_of(p, W, column, split_off(&rest, p->axes[W].taps));
        idx from = source_channel(p, channel, split_off(&rest, p->inputs));
        int h = source_of(p, H, line.height, split_off(&rest, p->axes[H].taps));
        int d = source_of(p, D, line.depth, rest);
        if ((w | h | d) < 0)
            continue;
        idx offset = line_offset(&p->source, (Line){line.image, d, h}) + from * p->source.channel +
                     w * p->source.spatial[W];
        long weight =
            read_byte(WEIGHTS_TYPE, task->weights, weight_offset(p, channel, term)) - weights_zero;
        products += read_byte(type_of(SOURCE), task->src, offset) * weight;
        centred_weights += weight;
    }
    return exact_sum(products, exact_product(-src_zero, centred_weights)).s0;
}

/* Whether a byte's distance from the zero point may not fit a byte. */
INLINE bool is_far(const Task *task, int option, int type, idx index) {
    uint above_least = (uint)zero_point(task, option, index) + (type == S8 ? 128 : 0);
    return above_least > 255;
}

/* `lanes` results, which run along the channels or, with a RESULT_GRAIN, along joined lines. */
typedef struct {
    idx line, channel;
    int column, lanes;
} Results;

/* The spot of `at`, from that of its line's `first` result. */
INLINE Spot moved(Spot first, Results at) {
    first.row += RESULT_GRAIN ? at.channel : at.column;
    first.column += RESULT_GRAIN ? at.column : at.channel;
    first.lanes = at.lanes;
    return first;
}

INLINE Spot spot_of(const Task *task, Results at) {
    idx batch = at.line;
    idx place = split_off(&batch, task->p->joined) * task->p->direct.width;
    return moved((Spot){batch, 0, RESULT_GRAIN ? 0 : place, RESULT_GRAIN ? place : 0}, at);
}

INLINE void finish(const Task *task, Results at, Spot spot, vec sums) {
    const Direct *p = &task->p->direct;
    ivec low = INTEGER ? to_ivec(sums) : as_ivec(sums), carries = 0;
    idx image = find_line(p, at.line).image;
    bool any_far = is_far(task, SRC_ZERO_POINTS, type_of(SOURCE), image);
    for (int lane = 0; lane < (CENTRED >> WEIGHTS_ZERO_POINTS ? RESULT_GRAIN ? 1 : at.lanes : 0);
         lane++)
        any_far |= is_far(task, WEIGHTS_ZERO_POINTS, WEIGHTS_TYPE, at.channel + lane);
    if (CENTRED && RARELY(any_far)) {
        _Pragma("nounroll") for (int lane = 0; lane < at.lanes; lane++) {
            uint place = at.column + (RESULT_GRAIN ? lane : 0), width = p->width;
            long sum = sum_exactly(task, at.line + place / width,
                                   at.channel + (RESULT_GRAIN ? 0 : lane), place % width);
            low = LANE_IDS == lane ? (int)sum : low;
            carries = LANE_IDS == lane ? (int)((sum - (int)sum) >> 32) : carries;
        }
    }
    complete(&task->epilogue, spot, as_uvec(low), carries);
}

/* Whether a sum needs nothing but its bias, so that a loop may store it by itself. */
INLINE bool is_plain(void) {
    return !INTEGER && !POST_COUNT && !(PRESENT & ~(1 << BIAS));
}

INLINE vec with_bias(const Task *task, Spot at, vec sums) {
    return has(BIAS) ? sums + decode(BIAS_TYPE, read_option(&task->epilogue, BIAS, at)) : sums;
}
