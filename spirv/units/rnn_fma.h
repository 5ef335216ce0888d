/* The recurrent unit of any GPU: a work-item has one unit, and all rows of its team. */
#pragma once

#define TEAM_SIZE 16
#define CHUNK_BYTES VECTOR_BYTES
#define LOAD_ROWS 1
#define MAX_ROW_LOADS 8
#define UNIT_BYTES 0

#include "rnn_team.h"

typedef int Team;

typedef struct {
    float of[MAX_GATES][MAX_ROW_LOADS];
} Sums;

INLINE Team join_team(local uchar *memory) {
    return 0;
}

INLINE int team_number(void) {
    return (uint)get_local_id(0) / TEAM_SIZE;
}

INLINE int team_lane(void) {
    return (uint)get_local_id(0) % TEAM_SIZE;
}

INLINE vec depths_in(uint4 words) {
    return decode(STATE_TYPE, unpack(size_of(STATE_TYPE), (uvec)(words, words)));
}

INLINE float dot_add(float sum, float4 a, float4 b) {
    return fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
}

INLINE void add_row(int gates, const vec weights[MAX_GATES], vec row, int i, Sums *sums) {
    UNROLLED(gate, MAX_GATES, gates) {
        sums->of[gate][i] = dot_add(sums->of[gate][i], weights[gate].lo, row.lo);
        if (STATE_TYPE != F32)
            sums->of[gate][i] = dot_add(sums->of[gate][i], weights[gate].hi, row.hi);
    }
}

INLINE void add_chunk(Team team, int gates, const Weights words, const Rows rows, Sums *sums) {
    vec weights[MAX_GATES];
    UNROLLED(gate, MAX_GATES, gates)
        weights[gate] = depths_in(words[gate][0]);
    REPEATED(i, MAX_ROW_LOADS, ROW_LOADS, add_row(gates, weights, depths_in(rows[i]), i, sums))
}

INLINE void unload(const Sums *sums, int gate, local float *to) {
    UNROLLED(i, MAX_ROW_LOADS, ROW_LOADS)
        to[staged_place(i, team_lane())] = sums->of[gate][i];
}
