/* A tile's share of one factor in local memory, for one step along the depth. */
#pragma once

#include "common/factor.h"

/* What the matrix unit multiplies: a Type, and its bytes. */
#define OPERAND_TYPE SPEC(1)
#define OPERAND_SIZE SPEC(2)
/* Powers of two. */
#define TILE_ROWS SPEC(3)
#define TILE_COLUMNS SPEC(8)
#define STEP_DEPTH SPEC(9)
/* Bit 0 for src and bit 1 for the weights: set if the slice's rows are lines, and not depths. */
#define BY_LINES SPEC(10)

/* After each row, so that a column of 16 bytes lies in all banks. */
#define ROW_PADDING 16

typedef struct {
    local uchar *data;
    int lines;
    bool by_lines;
} Slice;

INLINE int pitch_of(Slice s) {
    return (s.by_lines ? STEP_DEPTH : s.lines) * OPERAND_SIZE + ROW_PADDING;
}

INLINE int bytes_of(Slice s) {
    return (s.by_lines ? s.lines : STEP_DEPTH) * pitch_of(s);
}

INLINE local uchar *place_in(Slice s, int line, int k) {
    return s.data + (s.by_lines ? line : k) * pitch_of(s) + (s.by_lines ? k : line) * OPERAND_SIZE;
}
