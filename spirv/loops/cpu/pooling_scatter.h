/* A maximum's gradient where gathering would leave most lanes empty. Each window adds its own to a
 * buffer of rows, in a fixed order, whatever the width and the number of channels. */
#pragma once

#include "window_row.h"

/* Set for dense planes whose windows all have a tap inside, and a workspace of bytes. */
#define SCATTERS SPEC(12)

/* The buffer holds a work-item's rows, those that their windows reach, and one more at each end,
 * so that no workspace can lead out of it. */
#define SCATTER_ELEMENTS 65536
#define LONGEST_SCATTERED_ROW 4096

typedef struct {
    /* From a window's first tap to each other, and from a row's start to each first tap. */
    int taps[UCHAR_MAX + 1], starts[LONGEST_SCATTERED_ROW];
    float sums[SCATTER_ELEMENTS + WIDTH] __attribute__((aligned(64)));
} Scatter;

INLINE void scatter_slice(const Task *task, Scatter *s, Writer *image, Slice slice) {
    const Pooling *p = task->p;
    int row = p->image.strides[H], pooled_row = p->axes[W].pooled * p->minor.extent;
    int top = slice.first.height, span = (KERNEL_H - 1) * DILATION_H + 1;
    int first = (uint)max(top + padding_of(p, H) - span + STRIDE_H, 0) / STRIDE_H;
    int end = min((uint)(slice.end - 1 + padding_of(p, H)) / STRIDE_H + 1, (uint)p->axes[H].pooled);
    int length = (slice.end - top) * row;
    /* The rows above and below take their terms too, but are never read. */
    float *sums = s->sums + (span * row + WIDTH - 1 & -WIDTH);
    _Pragma("nounroll") for (int i = 0; i < length; i += WIDTH) vstore16((vec)0.0f, 0, sums + i);

    idx base = plane_offset(task->pooled, slice.first.plane);
    for (int oh = first; oh < end; oh++) {
        idx offset = base + oh * p->pooled.strides[H];
        const global uchar *winners = address_of(task->workspace, offset);
        float *origin = sums + (tap_at(p, H, oh, 0) - top) * row;
        look_straight_ahead(task->pooled, offset);
        look_straight_ahead(task->workspace, offset);
        _Pragma("nounroll") for (int j = 0; j < pooled_row; j++)
            origin[(idx)s->starts[j] + s->taps[winners[j]]] += element_at(task->pooled, offset + j);
    }

    idx target = plane_offset(task->image, slice.first.plane) + (idx)top * row;
    for (int i = 0; i < length; i += WIDTH) {
        vec g = LANE_IDS < length - i ? vload16(0, sums + i) : 0.0f;
        write_values(image, target + i, 1, min(length - i, WIDTH),
                     conclude(task, g, reach_of(H), reach_of(W)));
    }
}

INLINE void scatter(const Task *task, Writer *image) {
    const Pooling *p = task->p;
    int channels = p->minor.extent;
    Scatter s;
    UNROLLED(n, (UCHAR_MAX + 1) / WIDTH, WIDTH) {
        ivec tap = min(n * WIDTH + LANE_IDS, KERNEL_H * KERNEL_W - 1);
        ivec rows = tap / KERNEL_W * DILATION_H, columns = tap % KERNEL_W * DILATION_W;
        vstore16(rows * (int)p->image.strides[H] + columns * channels, n, s.taps);
    }
    for (int ow = 0; ow < p->axes[W].pooled; ow++) {
        ONE_BY_ONE(c, 0, channels)
        s.starts[ow * channels + c] = tap_at(p, W, ow, 0) * channels + c;
    }
    EACH_SLICE(slice, p)
    scatter_slice(task, &s, image, slice);
}
