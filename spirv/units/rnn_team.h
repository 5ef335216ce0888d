/* What the units of loops/gpu/rnn_loop.h share. A chunk is CHUNK_BYTES of depth. Of that a team
 * loads each gate's weights in WEIGHT_LOADS, and LOAD_ROWS rows in each of ROW_LOADS. */
#pragma once

/* A power of two. */
#define ROW_LOADS SPEC(1)

#define TEAM_UNITS 16
#define WEIGHT_LOADS (TEAM_UNITS * CHUNK_BYTES / VECTOR_BYTES / TEAM_SIZE)

typedef uint4 Weights[MAX_GATES][WEIGHT_LOADS];
typedef uint4 Rows[MAX_ROW_LOADS];

/* Of a sum among those of its team and gate. Neither a warp's stores nor its loads share a bank. */
INLINE int staged_place(int row, int unit) {
    return (row * TEAM_UNITS + unit) ^ (row & 6) << 2;
}
