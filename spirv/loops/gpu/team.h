/* Gives each member of a team of work-items the merge of all their accumulators. A team may be
 * a whole cluster of work-groups. */
#pragma once

#ifdef __NVPTX__
#include "arch/sm75/warp.h"
#endif

#if __CUDA_ARCH__ >= 900
#include "arch/sm90/clusters.h"
/* The work-groups of a team, or 0 if it lies within one. */
#define CLUSTER SPEC(7)
#define TEAM_GROUPS CLUSTER
#define BARRIER_FLOATS (BARRIER_BYTES / 4)
#define MAILBOX_FLOATS (BARRIER_FLOATS + FIELDS * MAX_CLUSTER)
#else
#define TEAM_GROUPS 0
#define cluster_rank() 0
#define cluster_index() 0
#endif

/* Whether a team's members are neighbours. Otherwise the teams are. */
INLINE bool members_adjoin(void) {
    return ALONG_ROWS && !TILE_TEAMS;
}

INLINE int members_in_group(int members) {
    return TEAM_GROUPS ? get_local_size(0) : members;
}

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

#if __CUDA_ARCH__ >= 900
/* Two mailboxes follow the boxes, and take turns. Each starts with its barrier. */
INLINE local float *mailbox_of(local float *boxes, int turn) {
    return boxes + get_local_size(0) * FIELDS + (turn & 1) * MAILBOX_FLOATS;
}

/* Each work-group sends its accumulator to all. */
INLINE Acc merge_cluster(Acc acc, local float *boxes, int turn) {
    int id = get_local_id(0), rank = id & (MAX_CLUSTER - 1);
    uint barrier = (uint)(size_t)mailbox_of(boxes, turn);
    local float *letters = mailbox_of(boxes, turn) + BARRIER_FLOATS;
    if (turn == 0)
        await_cluster();
    if (id == 0)
        arrive_expecting(barrier, CLUSTER * USED_FIELDS * sizeof(float));
    UNROLLED(f, FIELDS, id < CLUSTER ? USED_FIELDS : 0)
        send_to(id, letters + f * MAX_CLUSTER + cluster_rank(), acc.field[f].s0, barrier);
    await_phase(barrier, turn >> 1 & 1);
    acc = identity();
    UNROLLED(f, FIELDS, rank < CLUSTER ? USED_FIELDS : 0)
        acc.field[f] = letters[f * MAX_CLUSTER + rank];
    return merge_in_warp(acc, MAX_CLUSTER);
}
#endif

/* Before the first merge. */
INLINE void start_team(local float *boxes) {
#if __CUDA_ARCH__ >= 900
    if (!CLUSTER)
        return;
    if (get_local_id(0) < 2) {
        start_barrier((uint)(size_t)mailbox_of(boxes, get_local_id(0)), 1);
        publish_barriers();
    }
    arrive_in_cluster();
#endif
}

/* The few members of a team in a tile, of which there may be any number, each merge all. */
INLINE Acc merge_in_tile(Acc acc, local float *boxes, int members) {
    int id = get_local_id(0), items = members * TILE_TEAMS;
    if (members <= 1)
        return acc;
    UNROLLED(f, FIELDS, USED_FIELDS)
        boxes[f * items + id] = acc.field[f].s0;
    barrier(CLK_LOCAL_MEM_FENCE);
    boxes += id & (TILE_TEAMS - 1);
    UNROLLED(f, FIELDS, USED_FIELDS)
        acc.field[f] = boxes[f * items];
    _Pragma("nounroll") for (int at = TILE_TEAMS; at < items; at += TILE_TEAMS) {
        Acc other = acc;
        UNROLLED(f, FIELDS, USED_FIELDS)
            other.field[f] = boxes[f * items + at];
        acc = uniform(merge(acc, other));
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return acc;
}

/* `turn` counts the merges before this one. */
INLINE Acc merge_team(Acc acc, local float *boxes, int members, int turn) {
    if (TILE_TEAMS)
        return merge_in_tile(acc, boxes, members);
#if __CUDA_ARCH__ >= 900
    if (CLUSTER)
        return merge_cluster(merge_warps(acc, boxes, get_local_size(0), turn), boxes, turn);
#endif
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
    if (members_adjoin() && (members <= WARP || members >= get_local_size(0)))
        return warp_any(holds & !(member & (WARP - 1)));
#endif
    return work_group_any(holds & !member);
}

/* The `values` of the team's first member in the work-group. */
INLINE vec from_leader(vec values, local float *boxes, int members) {
    int id = get_local_id(0), items = get_local_size(0), lanes = ALONG_ROWS ? 1 : LANES;
    if (members == 1)
        return values;
#ifdef __NVPTX__
    if (members_adjoin() && members <= WARP)
        return warp_broadcast(values.s0, id & (WARP - 1) & -members);
    /* Other warps may still be reading their boxes. */
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    int teams = TILE_TEAMS ? TILE_TEAMS : items >> log2_of(members);
    int leader = members_adjoin() ? id & -members_in_group(members) : id & (teams - 1);
    UNROLLED(lane, WIDTH, lanes)
        boxes[lane * items + id] = values[lane];
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED(lane, WIDTH, lanes)
        values[lane] = boxes[lane * items + leader];
    barrier(CLK_LOCAL_MEM_FENCE);
    return ALONG_ROWS ? values.s0 : values;
}
