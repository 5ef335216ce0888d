/* A few work-groups stay on the device and take turns with the tiles of a dense matrix, which pass
 * through a ring in local memory. However a row lies there, a work-item keeps to the same columns,
 * and so can hold what belongs to those in registers. A team takes a row, and the work-groups of a
 * cluster each a slice of it.
 *
 * A kernel defines SOURCES, includes this file, defines the following, and then includes
 * <row_stream_loop.h>:
 *   Task, Held                               its arguments, and what it keeps for its columns
 *   Held hold(task, seat)
 *   void fetch_tile(task, seat, row, stage)  fetches the boxes of the tile from that row on
 *   void take_row(task, seat, held, row, merges) */
#pragma once

#include "bulk_box.h"

#define TYPE SPEC(1)
/* A power of two within a warp, or whole warps. */
#define MEMBERS SPEC(2)
#define TEAMS SPEC(3)
/* The vectors of a member, and how many of them every member has. */
#define HELD SPEC(8)
#define SURELY_HELD SPEC(9)
#define STAGES SPEC(10)
/* Set when dst takes the first source's place in the ring, and leaves in whole vectors. */
#define STAGES_DST SPEC(11)

#define MAX_COLUMNS 16
#define MAX_STAGES 8
/* Teams of several warps each meet at a barrier of their own. */
#define MAX_LARGE_TEAMS 15
/* A team's sums wait in one of two mailboxes, which each start with a barrier. */
#define MAX_LETTERS 128
#define MAILBOX_BYTES (8 * (1 + MAX_LETTERS))
/* Local memory has those, the stages' gates, off NVIDIA a pair of floats for each work-item, and
 * then the ring. */
#define HEAD_BYTES (2 * MAILBOX_BYTES + MAX_STAGES * GATE_BYTES)

#if __CUDA_ARCH__ >= 900
#include "arch/sm75/warp.h"
#include "arch/sm90/clusters.h"
/* The work-groups of a team, or 0 if it lies within one. */
#define CLUSTER SPEC(7)
#define SLICES max(CLUSTER, 1)
#define IS_SLICED CLUSTER
#else
#define SLICES 1
#define IS_SLICED false
#define cluster_rank() 0
#define cluster_index() 0
#endif

typedef float16 Columns;
_Static_assert(MAX_COLUMNS == vec_step(Columns), "a member's columns are the lanes of a vector");
#define EACH_COLUMN(c) UNROLLED(c, MAX_COLUMNS, HELD * LANES)

typedef struct {
    idx count, length;
    idx slice_length;
    idx tile_rows; /* one, if rows are sliced */
    idx bands;     /* the work-groups or clusters */
    /* The bytes of a source's tile, of a float for each of its rows, and of a stage. */
    idx tile_bytes, per_row_bytes, stage_bytes;
    idx ring_start;
} Stream;

/* A work-item's place. Its work-group takes `width` columns from `first_column` on. */
typedef struct {
    const Stream *shape;
    local uchar *memory;
    idx band;
    int first_column, width, team, member;
} Seat;

/* The row with that `number` in the tile that starts with row `first`. It lies `near` in the ring,
 * and its results belong `far` away. A team whose row does not exist only takes part in merges. */
typedef struct {
    local uchar *near;
    global uchar *far;
    idx first;
    int number, stage, exists;
} Row;

INLINE local uchar *gate_of(Seat seat, int stage) {
    return seat.memory + 2 * MAILBOX_BYTES + stage * GATE_BYTES;
}

INLINE Seat take_seat(const Stream *shape, local uchar *memory) {
    uint id = get_local_id(0);
    Seat seat = {shape, memory, IS_SLICED ? cluster_index() : group_index()};
    seat.first_column = IS_SLICED ? cluster_rank() * shape->slice_length : 0;
    seat.width = min(shape->slice_length, shape->length - seat.first_column);
    seat.team = TEAMS > 1 ? id / MEMBERS : 0;
    seat.member = id - seat.team * MEMBERS;
    open_gates(gate_of(seat, 0), STAGES);
#if __CUDA_ARCH__ >= 900
    if (CLUSTER) {
        if (id < 2) {
            start_barrier(shared_address(memory + id * MAILBOX_BYTES), 1);
            publish_barriers();
        }
        meet_cluster();
    }
#endif
    return seat;
}

/* Where in the slice a member's column `c` lies. */
INLINE int column_of(Seat seat, int c) {
    return seat.member * LANES + ((c & -LANES) * MEMBERS + (c & (LANES - 1)));
}

INLINE bool has_column(Seat seat, int c) {
    return c < SURELY_HELD * LANES || column_of(seat, c & -LANES) < seat.width;
}

/* `lanes` is LANES as a literal, which keeps the columns in registers. */
INLINE Columns read_vectors(Seat seat, const local uchar *row, Columns x, int lanes) {
    int size = size_of(TYPE);
    row += seat.member * LANES * size;
    UNROLLED(n, MAX_COLUMNS / lanes, HELD) {
        uvec words = 0;
        if (has_column(seat, n * lanes))
            words = read_local_words(row + n * MEMBERS * lanes * size, lanes * size);
        vec values = decode(TYPE, unpack(size, words));
        UNROLLED(lane, lanes, lanes)
            x[n * lanes + lane] = values[lane];
    }
    return x;
}

/* A member's columns of source `s`, with 0 for those that it lacks. */
INLINE Columns read_columns(Seat seat, Row row, int s) {
    Columns x = 0.0f;
    UNROLLED(bits, 4, 4) {
        if (LANES == 1 << bits)
            x = read_vectors(seat, row.near + s * (int)seat.shape->tile_bytes, x, 1 << bits);
    }
    return x;
}

INLINE void write_vectors(Seat seat, local uchar *near, global uchar *far, Columns y, int lanes) {
    int size = size_of(TYPE);
    near += seat.member * LANES * size;
    far += seat.member * LANES * size;
    UNROLLED(n, MAX_COLUMNS / lanes, HELD) {
        vec values = 0.0f;
        UNROLLED(lane, lanes, lanes)
            values[lane] = y[n * lanes + lane];
        int at = n * MEMBERS * lanes * size;
        if (!has_column(seat, n * lanes))
            continue;
        if (!STAGES_DST)
            store_run(TYPE, false, far + at, lanes, values);
        else if (lanes == 1)
            store_local(TYPE, near + at, values.s0);
        else
            write_local_words(near + at, lanes * size, words_of(TYPE, values));
    }
}

INLINE void write_columns(Seat seat, Row row, Columns y) {
    UNROLLED(bits, 4, 4) {
        if (LANES == 1 << bits)
            write_vectors(seat, row.near, row.far, y, 1 << bits);
    }
}

/* A member's `values` of an operand with one for each column. */
INLINE Columns load_columns(Seat seat, const global uchar *values, int type) {
    Columns x = 0.0f;
    EACH_COLUMN(c) {
        int column = seat.first_column + (has_column(seat, c) ? column_of(seat, c) : 0);
        x[c] = decode(type, read_element(size_of(type), values + column * size_of(type))).s0;
    }
    return x;
}

INLINE local uchar *stage_of(Seat seat, int stage) {
    return seat.memory + (int)seat.shape->ring_start + stage * (int)seat.shape->stage_bytes;
}

INLINE int rows_from(Seat seat, idx row) {
    return min(seat.shape->count - row, seat.shape->tile_rows);
}

/* The tile of `data` from that `row` on, in the place of a stage's source `s`. */
INLINE Box tile_of(Seat seat, const global void *data, idx row, int stage, int s) {
    return (Box){stage_of(seat, stage) + s * (int)seat.shape->tile_bytes, tensor(data, TYPE, 0),
                 row * seat.shape->length + seat.first_column, rows_from(seat, row) * seat.width};
}

/* The `values` of that tile's rows, in the `n`th place after the sources. */
INLINE Box per_row_of(Seat seat, const global float *values, idx row, int stage, int n) {
    int start = SOURCES * (int)seat.shape->tile_bytes + n * (int)seat.shape->per_row_bytes;
    return (Box){stage_of(seat, stage) + start, tensor(values, F32, 0), row, rows_from(seat, row)};
}

INLINE float read_per_row(Seat seat, Row row, int n) {
    return ((local float *)box_start(per_row_of(seat, 0, row.first, row.stage, n)))[row.number];
}

/* The sums over aligned sets of `items` work-items, a power of two within a warp. */
INLINE float2 sum_neighbours(Seat seat, float2 sums, int items) {
#ifdef __NVPTX__
    UNROLLED(level, 5, log2_of(items))
        sums += (float2)(warp_exchange(sums.x, 1 << level), warp_exchange(sums.y, 1 << level));
#else
    local float2 *boxes = (local float2 *)(seat.memory + HEAD_BYTES);
    int id = get_local_id(0);
    for (int distance = 1; distance < items; distance *= 2) {
        boxes[id] = sums;
        barrier(CLK_LOCAL_MEM_FENCE);
        sums += boxes[id ^ distance];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
#endif
    return sums;
}

INLINE void meet_team(Seat seat) {
#ifdef __NVPTX__
    meet(1 + seat.team, MEMBERS);
#else
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
}

/* Whether what is alike in a team `holds` in any of those that must merge together. */
INLINE bool any_in_step(bool holds) {
#ifdef __NVPTX__
    return MEMBERS >= WARP ? holds : warp_any(holds);
#else
    return work_group_any(holds);
#endif
}

/* Gives all members the very same sums, and counts the team's `merges`. */
INLINE float2 sum_over_team(Seat seat, float2 sums, int *merges) {
    sums = sum_neighbours(seat, sums, min(MEMBERS, WARP));
    if (MEMBERS <= WARP && !IS_SLICED)
        return sums;
    int turn = (*merges)++;
    int id = get_local_id(0), lane = id & (WARP - 1), warps = MEMBERS >> log2_of(WARP);
    local uchar *mailbox = seat.memory + (turn & 1) * MAILBOX_BYTES;
    local float2 *letters = (local float2 *)mailbox + 1;
    local float2 *own = letters + (id >> log2_of(WARP));
    int count = warps * SLICES, sharers = min(1 << (32 - clz(count - 1)), WARP);
    if (!IS_SLICED) {
        if (lane == 0)
            *own = sums;
        meet_team(seat);
    }
#if __CUDA_ARCH__ >= 900
    if (CLUSTER) {
        if (id == 0)
            arrive_expecting(shared_address(mailbox), count * sizeof(float2));
        if (lane < 2 * CLUSTER)
            send_to(lane >> 1, (local float *)(own + cluster_rank() * warps) + (lane & 1),
                    lane & 1 ? sums.y : sums.x, shared_address(mailbox));
        await_phase(shared_address(mailbox), turn >> 1 & 1);
    }
#endif
    sums = 0.0f;
    UNROLLED(n, MAX_LETTERS / WARP, (count + WARP - 1) >> log2_of(WARP)) {
        int letter = n * WARP + (lane & (sharers - 1));
        if (letter < count)
            sums += letters[seat.team * warps + letter];
    }
    return sum_neighbours(seat, sums, sharers);
}

/* Stores the sums of all teams' columns in a row. They meet in the ring, once that is done with. */
INLINE void save_columns(Seat seat, Columns sums, global float *row) {
    local float *rows = (local float *)stage_of(seat, 0);
    int id = get_local_id(0), items = TEAMS * MEMBERS, width = seat.width;
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_COLUMN(c) {
        if (has_column(seat, c))
            rows[seat.team * width + column_of(seat, c)] = sums[c];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    _Pragma("nounroll") for (int teams = TEAMS; teams > 1; teams = (teams + 1) / 2) {
        _Pragma("nounroll") for (int n = id; n < teams / 2 * width; n += items) {
            rows[n] += rows[n + (teams + 1) / 2 * width];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    _Pragma("nounroll") for (int n = id; n < width; n += items) {
        row[seat.first_column + n] = rows[n];
    }
}
