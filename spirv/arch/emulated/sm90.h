/* What arch/sm90/banks.h offers, in plain OpenCL C, for 16-bit types and rows of 128 bytes.
 *
 * All work-items of a group go in step, and copies and products end at once. A wait for a phase
 * that is not over, which would hang a GPU or race, spoils the KiB after that of its barrier. */
#pragma once

#include "sm80.h"

#undef TEAM_SIZE
#define TEAM_SIZE 128
#define BLOCK_ROWS 64
#define INSTRUCTION_BYTES 32
#define BARRIER_BYTES 8
#define BANKS_BYTES (4 * TEAM_SIZE * SHOWN_WORDS * 4 + 1024)
#define MAX_MAP_RANK 5

typedef struct {
    uint rank, argument, type, swizzle;
    uint extents[MAX_MAP_RANK], box[MAX_MAP_RANK];
    ulong strides[MAX_MAP_RANK - 1];
    uint pixels;
    short lower[SPATIAL_RANK], upper[SPATIAL_RANK];
    ushort steps[SPATIAL_RANK];
} TensorMap;

enum MapType { MAP_8_BITS, MAP_16_BITS };

typedef struct {
    const TensorMap *map;
    const global uchar *data;
} Map;

#define MAP_OF(n, map, data) ((Map){&map, data})

typedef struct {
    Map map;
    int x, y, z;
} Box;

typedef ulong LocalAddress;

typedef struct {
    float sums[4][128];
    uint factors[2][32];
    Team team;
} Banks;

INLINE local uchar *start_banks(Banks *banks, local uchar *memory) {
    banks->team = join_team(memory);
    memory += BANKS_BYTES;
    return memory - (size_t)memory % 1024;
}

INLINE LocalAddress address_of_local(const local uchar *place) {
    return (size_t)place;
}

INLINE int uniform_warp(void) {
    return team_number();
}

INLINE ulong swizzled(ulong offset, int row_bytes) {
    return offset ^ (offset >> 3 & (row_bytes - 16));
}

INLINE Box tiled_box(Map map, int x, int y, int z) {
    return (Box){map, x, y, z};
}

typedef struct {
    uchar arrivals, missing, parity, unused;
    int bytes;
} Barrier;

INLINE void start_barrier(LocalAddress barrier, int arrivals) {
    *(local Barrier *)barrier = (Barrier){arrivals, arrivals, 0, 0, 0};
}

INLINE void count_at(LocalAddress barrier, int arrivals, int bytes) {
    local Barrier *b = (local Barrier *)barrier;
    b->missing -= arrivals;
    b->bytes += bytes;
    if (b->missing == 0 && b->bytes == 0)
        b->missing = b->arrivals, b->parity ^= 1;
}

#define arrive(barrier) count_at(barrier, 1, 0)
#define arrive_expecting(barrier, bytes) count_at(barrier, 1, bytes)

INLINE void await_phase(LocalAddress barrier, uint parity) {
    for (int n = 0; n < (((local Barrier *)barrier)->parity == parity ? 1024 : 0); n++)
        ((local uchar *)(barrier | 1023))[1 + n] = 0xff;
}

static __attribute__((noinline)) int move_box(const TensorMap *map, global uchar *data, int x,
                                              int y, int z, LocalAddress near, bool is_load) {
    for (uint n = 0; n < map->box[0] * map->box[1]; n++) {
        uint column = x + n % map->box[0], row = y + n / map->box[0];
        bool exists = column < map->extents[0] && row < map->extents[1] && z < map->extents[2];
        global ushort *far = (global ushort *)(data + row * map->strides[0] + z * map->strides[1]);
        local ushort *place = (local ushort *)swizzled(near + 2 * n, map->swizzle);
        if (is_load)
            *place = exists ? far[column] : 0;
        else if (exists)
            far[column] = *place;
    }
    return 2 * map->box[0] * map->box[1];
}

#define MOVE_BOX(box, near, is_load)                                                               \
    move_box(box.map.map, (global uchar *)box.map.data, box.x, box.y, box.z, near, is_load)

INLINE void load_box(Box box, LocalAddress to, LocalAddress barrier, bool for_pair) {
    count_at(barrier, 0, -MOVE_BOX(box, to, true));
}

INLINE void store_box(Box box, LocalAddress from) {
    MOVE_BOX(box, from, false);
}

#define meet_warp() barrier(CLK_LOCAL_MEM_FENCE)
#define await_products(pending) meet_warp()
#define is_elected() (team_lane() == 0)
/* The barriers above stand for these. */
#define meet(number, count) (void)0
#define pass_by(number, count) (void)0
#define publish_barriers()
#define publish_stores()
#define prefetch_map(map)
#define await_boxes(pending)
#define await_previous_launch()
#define begin_multiplying()
#define commit_multiplying()
#define settle(value)

#define read_sum(banks, bank, n) (banks)->sums[bank][n]
#define write_sum(banks, bank, n, value) (banks)->sums[bank][n] = value
#define forget_sum(banks, bank, n) (banks)->sums[bank][n] = NAN
#define scale_sum(banks, bank, n, factor) (banks)->sums[bank][n] *= factor
#define write_factor(banks, bank, n, pair) (banks)->factors[bank][n] = pair

#define ADDRESS_BITS 48

INLINE ulong describe_rows(LocalAddress address, int row_bytes, int box_bytes) {
    return address >> 4 | (ulong)(box_bytes >> 4) << ADDRESS_BITS;
}

INLINE float half_of(int type, uint bits) {
    return decode(type, bits << 16).s0;
}

INLINE float described(int type, ulong rows, int row, int column) {
    ulong address = (rows & ((1ul << ADDRESS_BITS) - 1)) * 16 + row * 128 + column % 64 * 2;
    address += column / 64 * (rows >> ADDRESS_BITS) * 16;
    return half_of(type, *(const local ushort *)swizzled(address, 128));
}

#define ROW_OF_SUM(n) ((int)get_local_id(0) % WARP / 4 + (n) / 2 % 2 * 8)
#define COLUMN_OF_SUM(n) ((n) / 4 * 8 + (int)get_local_id(0) % 4 * 2 + (n) % 2)

static __attribute__((noinline)) void add_lines(float *sums, int columns, int type, ulong a,
                                                ulong b, bool adds) {
    for (int n = 0; n < columns / 2; n++) {
        int row = team_number() % 4 * 16 + ROW_OF_SUM(n);
        sums[n] = adds ? sums[n] : 0.0f;
        for (int k = 0; k < 16; k++)
            sums[n] += described(type, a, row, k) * described(type, b, COLUMN_OF_SUM(n), k);
    }
}

static __attribute__((noinline)) void add_shown(float *sums, int columns, int type, Team team,
                                                ulong b) {
    for (int n = 0; n < columns / 2; n++) {
        for (int k = 0, row = ROW_OF_SUM(n); k < 16; k++) {
            uint pair = shown(team, row % 8 * 4 + k % 8 / 2, row / 8 + k / 8 * 2);
            sums[n] += half_of(type, pair >> k % 2 * 16) * described(type, b, k, COLUMN_OF_SUM(n));
        }
    }
}

INLINE void multiply_lines(Banks *banks, int bank, int columns, int type, ulong a, ulong b,
                           bool adds) {
    add_lines(banks->sums[bank], columns, type, a, b, adds);
}

INLINE void multiply_chained(Banks *banks, int bank, int boxes, int type, int factor, int k,
                             ulong b) {
    show(banks->team, vload4(k, banks->factors[factor]).s01230123);
    add_shown(banks->sums[bank], 64 * boxes, type, banks->team, b);
}
