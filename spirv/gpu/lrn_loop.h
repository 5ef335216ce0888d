/* A work-item takes a segment of one pixel's channels. Where channels lie side by side a segment is
 * one vector, and neighbouring work-items take neighbouring segments; elsewhere they take
 * neighbouring pixels. */
#pragma once

#include "stage.h"

/* The work-items whose pixels share a cache line, if they prefetch; else 0. */
#define SHARERS SPEC(3)

/* When staged, a work-group takes consecutive pixels of one image. */
INLINE int pixels_of_group(const Params *p) {
    idx group = group_index();
    idx first = split_off(&group, p->pixel_items) * get_local_size(0);
    return min(p->image_pixels - first, (idx)get_local_size(0));
}

/* Vectors take turns with two stages, so one barrier each is enough. */
INLINE void emit(const Task *task, idx offset, idx c, int lanes, vec values) {
    if (!STAGE_PITCH) {
        store(task->dst, offset, lanes, values);
        return;
    }
    int pixels = pixels_of_group(task->p), position = min((int)get_local_id(0), pixels - 1);
    Stage stage = {task->stage, task->dst, STAGE_PITCH, offset - position};
    stage.memory = c & WIDTH ? end_of(stage) : stage.memory;
    if (position == get_local_id(0))
        give(stage, offset, values);
    barrier(CLK_LOCAL_MEM_FENCE);
    flush_stage(stage, pixels, lanes);
}

/* A barrier after each vector keeps few loads in flight. So neighbours first share out the channels
 * of their segment, and ask for them all at once. */
INLINE void prefetch_segment(const Task *task, idx pixel, idx first) {
    const Params *p = task->p;
    idx base = locate(PIXELS, &p->pixels, pixel);
    idx end = min(first + p->segment_length + WIDTH, p->line_length);
    for (idx c = first + (get_local_id(0) & (SHARERS - 1)); SHARERS && c < end; c += SHARERS) {
        prefetch(address_of(task->src, base + offset_of(task->src, c)), 1);
        if (BACKWARD)
            prefetch(address_of(task->diff_dst, base + offset_of(task->src, c)), 1);
    }
}

INLINE void normalize_across(const Task *task) {
    const Params *p = task->p;
    idx pixel, segment;
    if (ONE_VECTOR) {
        pixel = item_index();
        segment = split_off(&pixel, p->segments);
    } else if (STAGE_PITCH) {
        idx image = group_index();
        pixel = split_off(&image, p->pixel_items) * get_local_size(0) + get_local_id(0);
        segment = split_off(&image, p->segments);
        pixel = image * p->image_pixels + min(pixel, p->image_pixels - 1);
    } else {
        segment = item_index();
        pixel = split_off(&segment, p->pixel_items);
    }
    if (pixel >= p->pixel_count || segment >= p->segments.extent)
        return;
    idx first = segment * p->segment_length;
    prefetch_segment(task, pixel, first);
    if (ONE_VECTOR)
        march(task, pixel, first, 1);
    else
        march(task, pixel, first, vectors_from(p, first));
    /* Other work-items have stored what is staged. */
    if (STAGE_PITCH && can_overflow(DATA))
        barrier(CLK_GLOBAL_MEM_FENCE);
    if (is_out_of_range(&p->response, *task->peaks))
        mend(task, pixel, first, first + p->segment_length);
}
