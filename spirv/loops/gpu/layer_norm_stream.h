/* What both passes of a streamed layer normalization are given. */
#pragma once

#include "row_stream.h"

#define RMS SPEC(16)
#define HAS_SCALE SPEC(17)
#define SCALE_TYPE SPEC(18)

typedef struct {
    Stream shape;
    float eps, inverse_length;
} Params;
