/* The instruction of arch/xe/matrix.h in plain OpenCL C. */
#pragma once

#include "words.h"

static __attribute__((noinline)) uint8 multiply_matrices(int type, RowShares a, int8 b,
                                                         uint8 sums) {
    uint column[8];
    vstore8(as_uint8(b), 0, column);
    for (int word = 0; word < 8; word++) {
        uvec rows;
        EACH_LANE(row) {
            rows[row] = sub_group_broadcast((uint)a[row], word * SUB_GROUP / 8);
            if (SUB_GROUP == 16)
                rows[row] = (rows[row] & 0xffff) | sub_group_broadcast((uint)a[row], 2 * word + 1)
                                                       << 16;
        }
        sums = dot_words(type, is_integer(type) ? S8 : type, sums, rows, column[word]);
    }
    return sums;
}
