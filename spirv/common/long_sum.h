/* Kahan's sum, whose error does not grow with the number of terms. */
#pragma once

#include "base.h"

/* Kahan's steps are slow, so each takes the plain sum of this many terms. */
#define PLAIN_TERMS 8

typedef struct {
    vec value, part;
    ivec count; /* alike in all lanes; a scalar would leave padding, which Intel keeps in memory */
} LongSum;

/* Moves the part into the value, and leaves in its place what the rounding lost. */
INLINE void settle_sum(LongSum *sum) {
    vec value = sum->value + sum->part, lost = sum->part - (value - sum->value);
    *sum = (LongSum){value, fabs(lost) < INFINITY ? lost : 0.0f, 0};
}

INLINE void add_to_sum(LongSum *sum, vec term) {
    sum->part += term;
    sum->count += 1;
    if (sum->count.s0 == PLAIN_TERMS)
        settle_sum(sum);
}

INLINE vec total_of(LongSum sum) {
    return sum.value + sum.part;
}
