/* A work-item takes a segment of one pixel's channels. Where channels lie side by side a segment is
 * one vector, and neighbouring work-items take neighbouring segments; elsewhere they take
 * neighbouring pixels. */
#pragma once

#include "mend.h"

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

typedef struct {
    idx pixel, segment;
} Item;

INLINE Item find_item(const Params *p, Seat seat) {
    idx index = index_of(seat), group = seat.group;
    if (ONE_VECTOR) {
        idx segment = split_off(&index, p->segments);
        return (Item){index, segment};
    }
    if (STAGE_PITCH) {
        idx pixel = split_off(&group, p->pixel_items) * get_local_size(0) + seat.member;
        idx segment = split_off(&group, p->segments);
        return (Item){group * p->image_pixels + min(pixel, p->image_pixels - 1), segment};
    }
    idx pixel = split_off(&index, p->pixel_items);
    return (Item){pixel, index};
}

INLINE void normalize_across(const Task *task) {
    const Params *p = task->p;
    Item item = find_item(p, own_seat());
    if (item.pixel >= p->pixel_count || item.segment >= p->segments.extent)
        return;
    idx first = item.segment * p->segment_length;
    prefetch_segment(task, item.pixel, first);
    if (SHORT_LINE)
        march(task, item.pixel, 0, 1);
    else if (ONE_VECTOR)
        march(task, item.pixel, first, 1);
    else
        march(task, item.pixel, first, vectors_from(p, first));
    /* Other work-items have stored what is staged. */
    if (STAGE_PITCH && can_overflow(DATA))
        barrier(CLK_GLOBAL_MEM_FENCE);
    if (is_out_of_range(&p->response, *task->peaks)) {
        item = find_item(p, seat_anew());
        first = item.segment * p->segment_length;
        mend(task, item.pixel, first, first + p->segment_length);
    }
}
