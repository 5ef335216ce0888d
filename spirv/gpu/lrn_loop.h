/* A work-item takes a segment of one pixel's channels. Where channels lie side by side a segment is
 * one vector, and neighbouring work-items take neighbouring segments; elsewhere they take
 * neighbouring pixels. */
#pragma once

#define ONE_VECTOR SPEC(8)
/* How many channels ahead a march prefetches, if it does. */
#define PREFETCH_DISTANCE SPEC(9)

/* Neighbouring pixels share cache lines, so each work-item asks for one channel. */
INLINE void on_step(const Task *task, idx base, idx c) {
    idx channel = c + PREFETCH_DISTANCE + (get_local_id(0) & (WIDTH - 1));
    if (!PREFETCH_DISTANCE || channel >= task->p->line_length)
        return;
    idx offset = base + offset_of(task->src, channel);
    prefetch(address_of(task->src, offset), 1);
    if (BACKWARD)
        prefetch(address_of(task->diff_dst, offset), 1);
}

INLINE void normalize_across(const Task *task) {
    const Params *p = task->p;
    idx outer = item_index();
    idx inner = split_off(&outer, ONE_VECTOR ? p->segments : p->pixel_items);
    idx pixel = ONE_VECTOR ? outer : inner, segment = ONE_VECTOR ? inner : outer;
    if (outer >= (ONE_VECTOR ? p->pixel_count : p->segments.extent))
        return;
    idx first = segment * p->segment_length;
    int vectors = (min(p->segment_length, p->line_length - first) + WIDTH - 1) / WIDTH;
    if (ONE_VECTOR)
        march(task, pixel, first, 1);
    else
        march(task, pixel, first, vectors);
}
