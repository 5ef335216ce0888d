/* What a CPU's matrix units multiply: 32-bit words, each with the values of successive depths. */
#pragma once

#include "common/factor.h"

/* One of Word. */
#define WORD SPEC(1)
/* The vectors across a panel of columns. */
#define VECTORS SPEC(2)
/* One of Registers. */
#define REGISTER_KIND SPEC(8)

enum Word { ONE_FLOAT, TWO_BF16, TWO_SHORTS, FOUR_BYTES };
enum Registers { HALF_VECTORS, WHOLE_VECTORS, TILES };

#define MAX_VECTORS 4
#define PANEL (VECTORS * WIDTH)
#define PER_WORD (WORD == ONE_FLOAT ? 1 : WORD == FOUR_BYTES ? 4 : 2)
#define WORD_OPERAND ((Operand){WORD == ONE_FLOAT ? F32 : BF16, 4 / PER_WORD})

INLINE int words_in(idx depth) {
    return (depth + PER_WORD - 1) / PER_WORD;
}
