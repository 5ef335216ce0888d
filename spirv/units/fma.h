/* The unit of any GPU: warps of 4 by 8 work-items, each with up to 4 by 2 squares of 4 by 4 sums.
 * Slices hold numbers of four bytes, and their rows are depths. */
#pragma once

#include <slice.h>

/* How many warps lie above one another, a power of two. */
#define TEAMS_DOWN SPEC(12)

#define UNIT_BYTES 0
#define WARP_ROWS 16
#define WARP_COLUMNS 32
#define PASS_ROWS (TEAMS_DOWN * WARP_ROWS)
#define PASS_COLUMNS (GROUP_SIZE / WARP * WARP_COLUMNS >> log2_of(TEAMS_DOWN))
#define MAX_PASSES 4
/* Only NVIDIA's compiler is spared the code that the constants rule out. */
#ifdef __NVPTX__
#define MAX_STEP_DEPTH 64
#else
#define MAX_STEP_DEPTH 16
#endif
#define SQUARES_DOWN (TILE_ROWS >> log2_of(PASS_ROWS))
#define SQUARES_ACROSS (TILE_COLUMNS >> log2_of(PASS_COLUMNS))

/* Lanes 4 to 7 are those of the second square across. */
typedef struct {
    Numbers rows[MAX_PASSES][4];
} Sums;

/* That shape of a warp reads the fewest words of local memory. */
INLINE int own_row(void) {
    int member = get_local_id(0);
    return (member / WARP & (TEAMS_DOWN - 1)) * WARP_ROWS + member / 8 % 4 * 4;
}

INLINE int own_column(void) {
    int member = get_local_id(0);
    return (member / WARP >> log2_of(TEAMS_DOWN)) * WARP_COLUMNS + member % 8 * 4;
}

INLINE void start_sums(Sums *sums, local uchar *memory) {
    UNROLLED(square, MAX_PASSES, MAX_PASSES)
        UNROLLED(i, 4, 4)
            sums->rows[square][i] = 0;
}

INLINE uint4 four_lines(Slice s, int line, int k) {
    return *(const local uint4 *)place_in(s, line, k);
}

INLINE void multiply_slices(Sums *sums, Slice src, Slice weights) {
    UNROLLED(k, MAX_STEP_DEPTH, STEP_DEPTH) {
        Numbers b = (Numbers)(four_lines(weights, own_column(), k), (uint4)0);
        if (SQUARES_ACROSS > 1)
            b.hi = four_lines(weights, own_column() + PASS_COLUMNS, k);
        UNROLLED(square, MAX_PASSES, SQUARES_DOWN) {
            uint4 a = four_lines(src, own_row() + square * PASS_ROWS, k);
            UNROLLED(i, 4, 4)
                sums->rows[square][i] = multiply_add(a[i], b, sums->rows[square][i]);
        }
    }
}

INLINE void unload(const Sums *sums, int pass, local uint *to, int pitch) {
    UNROLLED(i, 4, 4) {
        local uint *row = to + (own_row() + i) * pitch + own_column();
        *(local uint4 *)row = sums->rows[pass][i].lo;
        if (SQUARES_ACROSS > 1)
            *(local uint4 *)(row + PASS_COLUMNS) = sums->rows[pass][i].hi;
    }
}
