/* Spreads each diff_dst evenly over its plane, or puts it where the maximum stood. */
#include "common/map.h"

#define DIFF_SRC SPEC(16)
#define DIFF_DST SPEC(17)
#define POSITION SPEC(18)
#define IS_MAX SPEC(19)
#define WORKSPACE_TYPE SPEC(20)

/* What stays the same down a column. With TWO_PLANES nothing does: a vector of a maximum's gradient
 * ends one dense plane and starts the next, or lies within one. */
#define PREPARED SPEC(21)

enum Prepared { NOTHING, PLANES, POSITIONS, TWO_PLANES };

#define PREFETCHED_BYTES 64

typedef struct {
    Sweep sweep;
    View diff_src;
    Broadcast diff_dst;
    Broadcast position; /* its offsets are the positions within a plane */
    Axis phase;         /* the work-items of a phase */
    idx phase_lines, lines;
    idx pixel_pitch; /* of the index, with PLANES */
    float inverse_size;
} Params;

typedef struct {
    const Params *p;
    Tensor diff_src, diff_dst, workspace;
} Task;

typedef vec Result;

typedef struct {
    vec g;
    uvec winner, position;
} State;

INLINE State with_plane(const Task *task, State state, idx i, int lanes) {
    Spots spots = find_spots(DIFF_DST, &task->p->diff_dst, i, lanes);
    state.g = load_at(task->diff_dst, spots, lanes);
    if (!IS_MAX)
        state.g *= task->p->inverse_size;
    else
        state.winner =
            as_uvec(decode_integers(WORKSPACE_TYPE, load_bits_at(task->workspace, spots, lanes)));
    return state;
}

INLINE uvec positions_at(const Task *task, idx i, int lanes) {
    return as_uvec(find_spots(POSITION, &task->p->position, i, lanes).offsets);
}

INLINE State prepare(const Task *task, idx i, int lanes) {
    State state = {0.0f, 0u,
                   IS_MAX && PREPARED && PREPARED < TWO_PLANES ? positions_at(task, i, lanes) : 0u};
    if (PREPARED != PLANES)
        return state;
    /* Down a column only the pixel changes, so g is rounded once, and wins at one known index. */
    state = with_plane(task, state, i, lanes);
    state.g = as_vec(encode(type_of(DIFF_SRC), state.g));
    state.winner = (uint)i + (state.winner - state.position) * (uint)task->p->pixel_pitch;
    return state;
}

/* The gradient of element `i`'s plane in its winner's lane, if lane 0 is at `position`. */
INLINE Result with_winner(const Task *task, Result others, idx i, int position) {
    idx offset = offset_of(task->diff_dst, i);
    uvec winner = read_element(size_of(WORKSPACE_TYPE), address_of(task->workspace, offset));
    uvec g = read_element(size_of(type_of(DIFF_DST)), address_of(task->diff_dst, offset));
    ivec wins = decode_integers(WORKSPACE_TYPE, winner) - position == LANE_IDS;
    return wins ? decode(type_of(DIFF_DST), g) : others;
}

INLINE Result compute(const Task *task, State state, idx i, int lanes) {
    if (PREPARED >= TWO_PLANES) {
        idx plane = i;
        int position = split_off(&plane, task->p->diff_dst.stretch);
        return with_winner(task, with_winner(task, 0.0f, i, position), i + lanes - 1,
                           position - task->p->diff_dst.stretch.extent);
    }
    state = PREPARED == PLANES ? state : with_plane(task, state, i, lanes);
    if (!IS_MAX)
        return state.g;
    uvec here = PREPARED == PLANES ? (uint)i
                : PREPARED         ? state.position
                                   : positions_at(task, i, lanes);
    return state.winner == here ? state.g : 0.0f;
}

INLINE void deliver(const Task *task, Result g, idx i, int lanes) {
    if (PREPARED == PLANES)
        store_bits(task->diff_src, offset_of(task->diff_src, i), lanes, as_uvec(g));
    else
        put(task->diff_src, i, lanes, g);
}

#include <map_loop.h>

/* Single reads among so many writes are slow, so the first work-items of each phase of the launch
 * ask at once for what this phase and the next will read. */
INLINE void prefetch_phase(const Params *p, const global uchar *diff_dst) {
    idx phase = item_index();
    idx item = split_off(&phase, p->phase), line = phase * p->phase_lines + item;
    if (item < 2 * p->phase_lines && line < p->lines)
        prefetch(diff_dst + (size_t)line * PREFETCHED_BYTES, 1);
}

KERNEL global_pooling_backward(Params p, global void *diff_src,
                               const global void *restrict diff_dst,
                               const global void *restrict workspace) {
    Tensor gradient = tensor(diff_dst, DIFF_DST, &p.diff_dst.view);
    Task task = {&p, tensor(diff_src, DIFF_SRC, &p.diff_src), gradient,
                 alike(gradient, workspace, WORKSPACE_TYPE)};
    prefetch_phase(&p, diff_dst);
    map(&task, &p.sweep);
}
