/* oneDNN's binary operations. A comparison gives 1 or 0. */
#pragma once

#include "eltwise.h"

enum Binary { ADD, SUB, MUL, DIV, MAX, MIN, EQ, NE, LT, LE, GT, GE };

/* The lanes in which a comparison holds, where IS(algorithm) says which one is meant. */
#define COMPARE(a, b)                                                                              \
    (IS(EQ) ? a == b : IS(NE) ? a != b : IS(LT) ? a < b : IS(LE) ? a <= b : IS(GT) ? a > b : a >= b)

INLINE vec prelu(vec x, vec weight) {
    return x > 0.0f ? x : x * weight;
}

INLINE vec apply_binary(int possible, int algorithm, vec a, vec b) {
#define IS(wanted) picks(possible, algorithm, wanted)
    if (IS(ADD))
        return a + b;
    if (IS(SUB))
        return a - b;
    if (IS(MUL))
        return a * b;
    if (IS(DIV))
        return quotient(a, b);
    if (IS(MAX))
        return max_or_nan(a, b);
    if (IS(MIN))
        return min_or_nan(a, b);
    return COMPARE(a, b) ? (vec)1.0f : (vec)0.0f;
#undef IS
}
