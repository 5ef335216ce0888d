/* LRN across planes of whole vectors, forward or backward, for windows of up to five. A work-item's
 * lanes are neighbouring pixels, and it goes through a segment of their channels a few at a time,
 * keeping in registers what the next windows share. */
// build: gpu
// build: gpu.wide
// build: sm_80
// build: sm_75.wide
#include "common/lrn_range.h"

#define BACKWARD SPEC(20)

#define MAX_REACH 2
#define PIXELS 4
/* The channels that are read together, and as many that are kept from before. */
#define STEP (2 * MAX_REACH)

typedef struct {
    View channels;
    Axis channel_count, vectors, segments;
    idx images, segment_length;
    Response response;
} Params;

typedef struct {
    const Params *p;
    Tensor dst, src, diff_dst;
    idx base;
    int first, end; /* the segment */
} Task;

/* Channels as they lie in memory. */
typedef struct {
    uvec src[STEP], diff_dst[STEP];
} Words;

/* Each array has the last step's values, and then this one's. The terms lag MAX_REACH channels
 * behind src, and a gradient as many behind the terms. */
typedef struct {
    vec x[2 * STEP], g[2 * STEP], t[2 * STEP];
} Recent;

/* How far a result lags behind what is read. */
INLINE int lag(void) {
    return BACKWARD ? 2 * MAX_REACH : MAX_REACH;
}

/* Channels outside the tensor are 0, and so are those past the ones that the segment needs. */
INLINE uvec read_channel(const Task *task, Tensor t, int c) {
    uint end = min(task->end + lag(), (int)task->p->channel_count.extent);
    const global uchar *address = address_of(t, task->base + c * t.view->step);
    return (uint)c < end ? read_words(address, PIXELS * size_of(type_of(DATA))) : 0;
}

INLINE Words read_step(const Task *task, int c) {
    Words words;
    UNROLLED(n, STEP, STEP) {
        words.src[n] = read_channel(task, task->src, c + n);
        words.diff_dst[n] = BACKWARD ? read_channel(task, task->diff_dst, c + n - MAX_REACH) : 0;
    }
    return words;
}

INLINE vec values_of(uvec words) {
    return decode(type_of(DATA), unpack(size_of(type_of(DATA)), words));
}

/* In the usual window, neighbours share a sum of four. */
INLINE vec window_sum(const vec *terms, int n, int before, int after) {
    if (before >= 2 && after >= 2) {
        int even = n & -2;
        vec shared = (terms[even - 1] + terms[even]) + (terms[even + 1] + terms[even + 2]);
        return shared + terms[n == even ? n - 2 : n + 2];
    }
    vec sum = terms[n];
    UNROLLED(step, MAX_REACH, before)
        sum += terms[n - 1 - step];
    UNROLLED(step, MAX_REACH, after)
        sum += terms[n + 1 + step];
    return sum;
}

/* The `words` are those of the channels from `c` on. */
INLINE void take_step(const Task *task, Recent *recent, Peaks *peaks, const Words *words, int c) {
    const Response *response = &task->p->response;
    vec squares[2 * STEP];
    UNROLLED(n, STEP, STEP) {
        recent->x[n] = recent->x[STEP + n];
        recent->g[n] = recent->g[STEP + n];
        recent->t[n] = recent->t[STEP + n];
        recent->x[STEP + n] = values_of(words->src[n]);
        squares[n] = recent->x[n] * recent->x[n];
        squares[STEP + n] = recent->x[STEP + n] * recent->x[STEP + n];
    }
    UNROLLED(n, STEP, STEP) {
        vec x = recent->x[MAX_REACH + n], sum = window_sum(squares, MAX_REACH + n, BEFORE, AFTER);
        /* Two usual windows hold all the values of a step's four. */
        if (n == 0 || n == STEP - 1 || min(BEFORE, AFTER) < MAX_REACH) {
            UNROLLED(lane, PIXELS, PIXELS)
                peaks->squares += sum[lane];
        }
        Terms terms =
            backward_terms(response, sum, x, BACKWARD ? values_of(words->diff_dst[n]) : x);
        recent->g[STEP + n] = terms.g;
        recent->t[STEP + n] = terms.t;
    }
    UNROLLED(n, STEP, STEP) {
        vec y = recent->g[STEP + n];
        if (BACKWARD) {
            vec t_sum = window_sum(recent->t, MAX_REACH + n, AFTER, BEFORE);
            y = gradient(response, recent->x[n], recent->g[MAX_REACH + n], t_sum);
            watch_gradient(peaks, y);
        }
        int channel = c + n - lag();
        global uchar *address = address_of(task->dst, task->base + channel * task->dst.view->step);
        if (channel >= task->first && channel < task->end)
            store_run(type_of(DATA), false, address, PIXELS, y);
    }
}

INLINE void mend(const Task *task) {
    const Params *p = task->p;
    ONE_BY_ONE(lane, 0, PIXELS) {
        Line line = {task->base + lane, p->channel_count};
        ONE_BY_ONE(c, task->first, task->end) {
            vec y = recomputed(&p->response, line, c, one_by_one(task->src),
                               one_by_one(task->diff_dst), BACKWARD);
            write_element(size_of(type_of(DATA)),
                          address_of(task->dst, line.base + c * p->channels.step),
                          encode(type_of(DATA), y).s0);
        }
    }
}

KERNEL lrn_planes(Params p, global void *restrict dst, const global void *restrict src,
                  const global void *restrict diff_dst) {
    idx image = item_index();
    idx pixel = split_off(&image, p.vectors) * PIXELS;
    int first = split_off(&image, p.segments) * p.segment_length;
    if (image >= p.images)
        return;
    Task task = {&p,
                 tensor(dst, DATA, &p.channels),
                 tensor(src, DATA, &p.channels),
                 tensor(diff_dst, DATA, &p.channels),
                 image * p.channel_count.extent * p.channels.step + pixel,
                 first,
                 min(first + p.segment_length, p.channel_count.extent)};
    Recent recent = {0};
    Peaks peaks = {0};
    int c = max(first - lag(), 0);
    Words words = read_step(&task, c);
    for (; c < task.end + lag(); c += STEP) {
        Words next = read_step(&task, c + STEP);
        take_step(&task, &recent, &peaks, &words, c);
        words = next;
    }
    if (RARELY(is_out_of_range(&p.response, peaks)))
        mend(&task);
}
