/* Filters whose taps repeat along both axes of an image: pooling, enlarging by a whole factor, and
 * their gradients. Input i has a part in output o by the weight with the number
 * i * up - o * down + a constant. A row's columns are its pixels times their channels. */
// build: gpu
// build: gpu.wide
// build: sm_80
// build: sm_75.wide
#include <strips.h>

#include "common/overflow.h"
#if __CUDA_ARCH__ >= 800
#include "arch/sm80/maxima.h"
#endif

#define TERMS SPEC(16)
/* Set when an input outside the image stands for the nearest one inside, and not for nothing. */
#define CLAMPS SPEC(17)
/* The filter along the height, and the number of the weight that joins a strip's first rows. */
#define UP SPEC(18)
#define DOWN SPEC(19)
#define WEIGHTS SPEC(20)
#define PHASE SPEC(21)
/* The taps of an output along the width, and the number of weights there. */
#define TAPS SPEC(22)
#define SPAN SPEC(23)

#define MAX_INPUTS 18
#define MAX_TAPS 5
/* Weights are small whole numbers, packed into a word. */
#define WEIGHT_BITS 4
#define MAX_WEIGHTS 7
#define WEIGHT_MASK ((1 << WEIGHT_BITS) - 1)

enum Terms {
    WEIGHED,
    LARGEST,
    COPIED, /* there is one, whose bits are kept */
    ROUTED, /* a maximum's gradient: an input counts for the tap that the second source names */
};

typedef struct {
    Strips shape;
    /* Along the width, output o has its first tap at pixel (o * down + shift) / up - before. */
    Axis up, channels;
    idx down, shift, before, pixels;
    uint weights;
    int last_tap; /* of a whole window */
    float scale;  /* of all weights */
} Params;

typedef Params Task;

/* The taps' columns in the tile, and their weights. The second source's byte plus a tap's `route`
 * is minus SPAN times the number of the weight that it names along the height. */
typedef struct {
    int places[MAX_TAPS], routes[MAX_TAPS];
    float weights[MAX_TAPS];
} Column;

typedef float16 Rows;
#define ROW_IDS ((int16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15))
_Static_assert(MAX_OUTPUTS == vec_step(Rows), "a strip's outputs are the lanes of a vector");

INLINE int weight_at(uint weights, int number) {
    return weights >> min((uint)number, (uint)MAX_WEIGHTS) * WEIGHT_BITS & WEIGHT_MASK;
}

/* A sum is scaled last, lest its terms underflow, unless they have precision to spare. */
INLINE bool scales_taps(void) {
    return size_of(TYPE) == 2;
}

INLINE int2 reach(const Task *p, int first, int last) {
    int2 pixels = (int2)(divide(first, p->channels.by), divide(last, p->channels.by));
    pixels = pixels * (int)p->down + (int)p->shift;
    pixels = (int2)(divide(pixels.x, p->up.by), divide(pixels.y, p->up.by) + TAPS - 1);
    pixels = clamp(pixels - (int)p->before, 0, (int)p->pixels - 1);
    return (pixels + (int2)(0, 1)) * (int)p->channels.extent - (int2)(0, 1);
}

INLINE Column enter(const Task *p, idx at, int left) {
    int channel = split_off(&at, p->channels);
    idx first = at * p->down + p->shift;
    int phase = p->up.extent - 1 - split_off(&first, p->up);
    Column column = {0};
    UNROLLED(t, MAX_TAPS, TAPS) {
        int pixel = first - p->before + t, nearest = clamp(pixel, 0, (int)p->pixels - 1);
        int number = phase + t * p->up.extent;
        int weight = CLAMPS || pixel == nearest ? weight_at(p->weights, number) : 0;
        column.places[t] = nearest * p->channels.extent + channel - left;
        column.routes[t] = weight ? number - p->last_tap : 1;
        column.weights[t] = scales_taps() ? weight * p->scale : weight;
    }
    return column;
}

/* Halves that need no arithmetic stay as they are, in the lower bits of a float. */
INLINE bool keeps_halves(void) {
#if __CUDA_ARCH__ >= 800
    return size_of(TYPE) == 2 && (TERMS == COPIED || TERMS == LARGEST);
#else
    return size_of(TYPE) == 2 && TERMS == COPIED;
#endif
}

INLINE float largest(float a, float b) {
#if __CUDA_ARCH__ >= 800
    if (keeps_halves())
        return as_float(max_of_pairs(TYPE, as_uint(a), as_uint(b)));
#endif
    return max_or_nan(a, b).s0;
}

INLINE float tap_at(Strip strip, const Column *column, int row, int t) {
    const local uchar *address = input_at(strip.src, TYPE, row, column->places[t]);
    return keeps_halves() ? as_float((uint) * (const local ushort *)address)
                          : load_local(TYPE, address);
}

INLINE int route_at(Strip strip, const Column *column, int row, int t) {
    return *input_at(strip.second, U8, row, column->places[t]) + column->routes[t];
}

/* Adds what the strip's input `m` has to give. */
INLINE Rows add_row(Rows sums, Strip strip, const Column *column, int m) {
    int row = nearest_row(strip, m);
    bool counts = CLAMPS || has_row(strip, m);
    int16 numbers = m * UP + PHASE - ROW_IDS * DOWN;
    uint16 shifts = min(as_uint16(numbers), (uint)MAX_WEIGHTS) * WEIGHT_BITS;
    int16 weights = as_int16((uint16)WEIGHTS >> shifts & WEIGHT_MASK);
    if (TERMS == ROUTED) {
        UNROLLED(t, MAX_TAPS, TAPS) {
            int route = counts ? route_at(strip, column, row, t) : 1;
            Rows more = sums + tap_at(strip, column, row, t);
            sums = weights != 0 ? (route == -SPAN * numbers ? more : sums) : sums;
        }
        return sums;
    }
    float x = tap_at(strip, column, row, 0);
    x = TERMS == WEIGHED ? x * column->weights[0] : x;
    UNROLLED(t, MAX_TAPS - 1, TAPS - 1) {
        float next = tap_at(strip, column, row, t + 1);
        x = TERMS == WEIGHED ? fma(next, column->weights[t + 1], x) : largest(x, next);
    }
    x = counts ? x : 0.0f;
    Rows first = x, later = x;
    if (TERMS == WEIGHED) {
        first = weights == 1 ? first : x * convert_float16(weights);
        later = fma(later, convert_float16(weights), sums);
    } else if (TERMS == LARGEST) {
        UNROLLED(n, MAX_OUTPUTS, MAX_OUTPUTS)
            later[n] = largest(sums[n], x);
    }
    return weights != 0 ? (numbers < UP ? first : later) : sums;
}

/* `unit` times output `n`, without the taps of weight 0, which make NaN of an infinity. */
INLINE float careful_output(const Task *p, Strip strip, const Column *column, int n, float unit) {
    float sum = 0.0f;
    ONE_BY_ONE(m, 0, INPUTS) {
        int row = nearest_row(strip, m), number = m * UP + PHASE - n * DOWN;
        float weight = CLAMPS || has_row(strip, m) ? weight_at(WEIGHTS, number) : 0;
        UNROLLED(t, MAX_TAPS, TAPS) {
            float share = TERMS == ROUTED ? route_at(strip, column, row, t) == -SPAN * number
                                          : column->weights[t];
            float x = tap_at(strip, column, row, t) * unit;
            sum = weight * share != 0.0f ? fma(x, weight * share, sum) : sum;
        }
    }
    return scales_taps() ? sum : sum * p->scale;
}

INLINE void take_strip(const Task *p, const Column *column, Strip strip) {
    Rows rows = 0.0f;
    UNROLLED(m, MAX_INPUTS, INPUTS)
        rows = add_row(rows, strip, column, m);
    rows = TERMS == WEIGHED && !scales_taps() ? rows * p->scale : rows;
    UNROLLED(n, MAX_OUTPUTS, OUTPUTS) {
        if (!has_output(strip, n))
            continue;
        if (keeps_halves())
            *(local ushort *)output_at(strip, n) = as_uint(rows[n]);
        else
            store_local(TYPE, output_at(strip, n), rows[n]);
    }
    if (TERMS == LARGEST || TERMS == COPIED)
        return;
    Probe probe = 0.0f;
    UNROLLED(n, MAX_OUTPUTS / 2, (OUTPUTS + 1) / 2)
        probe = fma(rows[2 * n], 2 * n + 1 < OUTPUTS ? rows[2 * n + 1] : 1.0f, probe);
    if (!RARELY(has_tripped(probe)))
        return;
    ONE_BY_ONE(n, 0, min(OUTPUTS, strip.outputs)) {
        local uchar *output = output_at(strip, n);
        if (!needs_mending(load_local(TYPE, output)))
            continue;
        vec y = mended(careful_output(p, strip, column, n, 1.0f),
                       careful_output(p, strip, column, n, MENDING_SCALE));
        store_local(TYPE, output, y.s0);
    }
}

#include <strips_loop.h>

KERNEL filter(Params p, STRIPS_PARAMETERS) {
    FOR_EACH_STRIP(&p, &p.shape);
}
