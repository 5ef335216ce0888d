/* Gives each member of a team of work-items the merge of all their accumulators. Along rows a
 * team's members are neighbours; otherwise the teams are. */
#pragma once

#ifdef __NVPTX__
#include "arch/sm75/warp.h"
#endif

/* Lets the compiler drop all lanes but one. */
INLINE Acc uniform(Acc acc) {
    UNROLLED(f, FIELDS, FIELDS)
        acc.field[f] = ALONG_ROWS ? acc.field[f].s0 : acc.field[f];
    return acc;
}

#ifdef __NVPTX__
INLINE Acc merge_in_warp(Acc acc, int members) {
    UNROLLED(level, 5, 5) {
        if (1 << level < members) {
            Acc other = acc;
            UNROLLED(f, FIELDS, USED_FIELDS)
                other.field[f] = warp_exchange(acc.field[f].s0, 1 << level);
            acc = uniform(merge(acc, other));
        }
    }
    return acc;
}

/* `turn` alternates between two sets of boxes, which saves a second barrier. */
INLINE Acc merge_warps(Acc acc, local float *boxes, int members, int turn) {
    int id = get_local_id(0), warps = members >> 5;
    acc = merge_in_warp(acc, members);
    if (members <= WARP)
        return acc;
    boxes += (turn & 1) * FIELDS * WARP;
    if ((id & (WARP - 1)) == 0) {
        UNROLLED(f, FIELDS, USED_FIELDS)
            boxes[f * WARP + (id >> 5)] = acc.field[f].s0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED(f, FIELDS, USED_FIELDS)
        acc.field[f] = boxes[f * WARP + ((id >> 5 & -warps) | (id & (warps - 1)))];
    return merge_in_warp(acc, warps);
}
#endif

INLINE Acc merge_team(Acc acc, local float *boxes, int members, int turn) {
#ifdef __NVPTX__
    if (ALONG_ROWS)
        return merge_warps(acc, boxes, members, turn);
#endif
    int id = get_local_id(0), items = get_local_size(0), lanes = ALONG_ROWS ? 1 : LANES;
    int distance = ALONG_ROWS ? 1 : items >> log2_of(members);
    for (int merged = 1; merged < members; merged *= 2, distance *= 2) {
        UNROLLED(f, FIELDS, USED_FIELDS) {
            UNROLLED(lane, WIDTH, lanes)
                boxes[(f * lanes + lane) * items + id] = acc.field[f][lane];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        Acc other = acc;
        UNROLLED(f, FIELDS, USED_FIELDS) {
            UNROLLED(lane, WIDTH, lanes)
                other.field[f][lane] = boxes[(f * lanes + lane) * items + (id ^ distance)];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        acc = uniform(merge(acc, other));
    }
    return acc;
}

/* Whether a team's first member `holds`, in any of the teams that must go through merge_team
 * together. */
INLINE bool any_in_step(bool holds, int member, int members) {
#ifdef __NVPTX__
    if (members == 1)
        return holds;
    /* The first members of a team's warps have merged the same values in the same order. */
    if (ALONG_ROWS && (members <= WARP || members == get_local_size(0)))
        return warp_any(holds & !(member & (WARP - 1)));
#endif
    return work_group_any(holds & !member);
}

/* The `values` of the team's first member. */
INLINE vec from_leader(vec values, local float *boxes, int members) {
    int id = get_local_id(0), items = get_local_size(0), lanes = ALONG_ROWS ? 1 : LANES;
    if (members == 1)
        return values;
#ifdef __NVPTX__
    if (ALONG_ROWS && members <= WARP)
        return warp_broadcast(values.s0, id & (WARP - 1) & -members);
    /* Other warps may still be reading their boxes. */
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    int leader = ALONG_ROWS ? id & -members : id & ((items >> log2_of(members)) - 1);
    UNROLLED(lane, WIDTH, lanes)
        boxes[lane * items + id] = values[lane];
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED(lane, WIDTH, lanes)
        values[lane] = boxes[lane * items + leader];
    barrier(CLK_LOCAL_MEM_FENCE);
    return ALONG_ROWS ? values.s0 : values;
}
