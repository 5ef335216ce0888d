/* Direct convolutions, for groups too small to be matrices. Each lane is a channel of the result,
 * with its own channels of the source and its own weights.
 *
 * Place o of the result takes tap t from (o * stride + t * dilation - before) / spread in the
 * source, if that is whole. So a transposed convolution has a spread, and its taps in reverse. */
#pragma once

#include "tensor.h"

#define SOURCE SPEC(23)
/* How many neighbours in a row are moved together, or 0 if neighbouring channels are. */
#define SOURCE_GRAIN SPEC(24)
#define RESULT_GRAIN SPEC(25)
/* The neighbouring results whose sums are kept in registers. */
#define COLUMNS SPEC(26)
/* A bit for each Feature. The others cost nothing. */
#define FEATURES SPEC(27)

#define MAX_COLUMNS 8

enum Feature {
    DEEP,       /* a third spatial axis */
    GROUPED,    /* groups that are more than one channel in and one out */
    SPREAD,     /* a spread above 1 */
    TWISTED,    /* term j of channel c is channel c ^ j of the source */
    CHUNKED,    /* GPU: a row of the window takes several steps */
    RAGGED,     /* GPU: the last tile of a row is not full */
    BY_COLUMNS, /* GPU: neighbouring work-items have neighbouring columns, and not channels */
};

typedef struct {
    idx extent; /* of the source */
    idx stride, dilation, before;
    Axis taps, spread;
} Reach;

typedef struct {
    idx image, channel, spatial[SPATIAL_RANK];
    idx span; /* the elements that may be read */
} Steps;

/* Of the weights or their gradient. The spatial steps may be negative. */
typedef struct {
    idx start, group, output, input, spatial[SPATIAL_RANK];
} WeightSteps;

/* A line is a row of the result, in all channels. A group has `inputs` channels of the source and
 * `outputs` of the result. A result sums `terms`, in the order depth, height, input, width. */
typedef struct {
    Reach axes[SPATIAL_RANK];
    Steps source, result;
    WeightSteps weights;
    Axis heights, depths, inputs, outputs, terms;
    idx width, lines, channels;
} Direct;

typedef struct {
    idx image;
    int depth, height;
} Line;

INLINE bool with(int feature) {
    return FEATURES >> feature & 1;
}

INLINE int taps_of(const Direct *p, int axis) {
    return axis == D && !with(DEEP) ? 1 : p->axes[axis].taps.extent;
}

INLINE int inputs_of(const Direct *p) {
    return with(GROUPED) ? p->inputs.extent : 1;
}

INLINE Line find_line(const Direct *p, idx index) {
    int height = split_off(&index, p->heights);
    int depth = with(DEEP) ? split_off(&index, p->depths) : 0;
    return (Line){index, depth, height};
}

INLINE idx line_offset(const Steps *steps, Line line) {
    return line.image * steps->image + line.depth * steps->spatial[D] +
           line.height * steps->spatial[H];
}

/* Where place `o` takes `tap` from, before the spread. */
INLINE int reach_of(const Reach *axis, int o, int tap) {
    return o * (int)axis->stride + tap * (int)axis->dilation - (int)axis->before;
}

/* That place in the source, or -1 if there is none. */
INLINE int source_of(const Direct *p, int axis, int o, int tap) {
    if (axis == D && !with(DEEP))
        return 0;
    idx at = reach_of(&p->axes[axis], o, tap);
    bool is_whole = !with(SPREAD) || (at >= 0 && split_off(&at, p->axes[axis].spread) == 0);
    return is_whole && (uidx)at < (uidx)p->axes[axis].extent ? at : -1;
}

/* With a spread, neighbouring lines take other taps. A GPU's work-items then skip apart to their
 * next one, and multiply together. */
INLINE int next_tap(const Direct *p, int axis, int o, int tap) {
    while (with(SPREAD) && tap < taps_of(p, axis) && source_of(p, axis, o, tap) < 0)
        tap++;
    return tap;
}

/* The taps that have a source. */
#define EACH_TAP(tap, p, axis, o)                                                                  \
    _Pragma(                                                                                       \
        "nounroll") for (int tap = next_tap(p, axis, o, 0); tap < taps_of(p, axis);                \
                         tap = next_tap(p, axis, o, tap + 1)) if (with(SPREAD) ||                  \
                                                                  source_of(p, axis, o, tap) >= 0)

INLINE int first_term(const Direct *p, int d, int h, int input) {
    return ((d * taps_of(p, H) + h) * inputs_of(p) + input) * taps_of(p, W);
}

/* Which of its group's channels a result's `channel` takes as `input`. */
INLINE idx member_of(const Direct *p, idx channel, idx input) {
    return with(TWISTED) ? (channel ^ input) & (p->inputs.extent - 1) : input;
}

INLINE idx source_channel(const Direct *p, idx channel, idx input) {
    if (!with(GROUPED))
        return channel;
    return divide(channel, p->outputs.by) * p->inputs.extent + member_of(p, channel, input);
}

INLINE idx weight_offset(const Direct *p, idx channel, idx term) {
    const WeightSteps *steps = &p->weights;
    idx offset = steps->start + split_off(&term, p->axes[W].taps) * steps->spatial[W];
    if (with(GROUPED)) {
        offset += member_of(p, channel, split_off(&term, p->inputs)) * steps->input;
        offset += split_off(&channel, p->outputs) * steps->output;
    }
    offset += (with(DEEP) ? split_off(&term, p->axes[H].taps) : term) * steps->spatial[H];
    return offset + (with(DEEP) ? term * steps->spatial[D] : 0) + channel * steps->group;
}

INLINE const global uchar *element_at(int type, const global uchar *data, idx offset) {
    return data + (size_t)(uidx)offset * (uint)size_of(type);
}
