/* The sliding window computes in plain floats, which is right while the squares stay below the
 * response's limit and no gradient overflows. A work-item watches for that, and if it fails, as is
 * rare, works out its elements again one by one. */
#pragma once

#include "lrn_unbounded.h"

#ifdef CPU_SCHEDULE

/* It overlooks NaN, which makes NaN of all that it reaches anyway. */
typedef struct {
    float8 squares, gradient;
} Peaks;

/* Half as many lanes leave the loop more registers. */
INLINE float8 raised(float8 peak, vec values) {
    float8 low = values.lo > peak ? values.lo : peak;
    return values.hi > low ? values.hi : low;
}

INLINE void watch_squares(Peaks *peaks, vec squares, int first, int end) {
    if (can_overflow(DATA))
        peaks->squares = raised(peaks->squares, squares);
}

INLINE void watch_terms(Peaks *peaks, vec squares, vec g, int first, int end) {
    watch_squares(peaks, squares, first, end);
    if (can_overflow(DATA))
        peaks->gradient = raised(peaks->gradient, fabs(g));
}

/* With the terms in range, so is this. */
INLINE void watch_gradient(Peaks *peaks, vec diff_src) {}

INLINE bool is_out_of_range(const Response *r, Peaks peaks) {
    return can_overflow(DATA) &&
           any((peaks.squares > r->limit) | (peaks.gradient > PLAIN_GRADIENT));
}

#else

typedef struct {
    float squares;
    Probe gradient;
} Peaks;

/* For the lanes from `first` up to `end`. Windows overlap, so a few of them hold all the values. */
INLINE void watch_squares(Peaks *peaks, vec squares, int first, int end) {
    int gap = min(BEFORE, AFTER) + 1;
    EACH_LANE(lane) {
        int n = lane - first;
        bool is_sampled = n == 0 || gap == 1 || n == gap || n == 2 * gap || n == 3 * gap;
        if (n >= 0 && lane < end && (is_sampled || lane == end - 1))
            peaks->squares += squares[lane];
    }
}

INLINE void watch_terms(Peaks *peaks, vec squares, vec g, int first, int end) {
    watch_squares(peaks, squares, first, end);
}

INLINE void watch_gradient(Peaks *peaks, vec diff_src) {
    watch(&peaks->gradient, diff_src);
}

INLINE bool is_out_of_range(const Response *r, Peaks peaks) {
    return can_overflow(DATA) && (!(peaks.squares <= r->limit) || has_tripped(peaks.gradient));
}

#endif

/* The elements from `base` on, which make whole pixels of so many `channels`. */
typedef struct {
    idx base;
    Axis channels;
} Line;

INLINE Window window_on(Line line, idx c, int before, int after) {
    idx pixel = c, channel = split_off(&pixel, line.channels);
    idx first = -min((idx)before, channel),
        last = min((idx)after, line.channels.extent - 1 - channel);
    return (Window){line.base, c, {0, 0, 1}, {0, 0, first}, {0, 0, last}, 1};
}

/* `t`, for single elements. */
INLINE Tensor one_by_one(Tensor t) {
    return tensor(t.data,
                  type_of(t.traits) | SPLAT << ACCESS_SHIFT | terms_of(t.traits) << TERMS_SHIFT,
                  t.view);
}

INLINE vec recomputed(const Response *r, Line line, idx c, Tensor src, Tensor diff_dst,
                      bool backward) {
    if (!backward) {
        Window w = window_on(line, c, BEFORE, AFTER);
        return bounded(damped(r, w, src, src, scaled_squares(w, src, 1.0f)).value);
    }
    Window reach = window_on(line, c, AFTER, BEFORE);
    Unbounded own = {0}, t_sum = unbounded(0.0f, 0);
    EACH_IN_WINDOW(j, reach) {
        Window w = window_on(line, j, BEFORE, AFTER);
        Damped g = damped(r, w, src, diff_dst, scaled_squares(w, src, 1.0f));
        own = j == c ? g.value : own;
        t_sum = plus(t_sum, term_of(g, central(w, src)));
    }
    return unbounded_gradient(r, central(reach, src), own, t_sum);
}
