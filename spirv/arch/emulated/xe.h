/* The instruction of arch/xe/matrix.h in plain OpenCL C. */
#pragma once

#define TEAM_SIZE SUB_GROUP
#include "team.h"

INLINE uint8 multiply_matrices(Team team, int type, RowShares a, int8 b, uint8 sums) {
#if SUB_GROUP == 8
    show(team, as_uint8(a));
#else
    show(team, convert_uint8(as_ushort8(a)));
#endif
    _Pragma("nounroll") for (int word = 0; word < 8; word++) {
        uvec rows = vload8(word * SUB_GROUP / 8, team);
        if (SUB_GROUP == 16)
            rows |= vload8(2 * word + 1, team) << 16;
        sums = dot_words(type, is_integer(type) ? S8 : type, sums, rows, b[word]);
    }
    return sums;
}
