/* The parameters of batch normalization's element-wise passes. */
#pragma once

#include "batch_norm.h"
#include "map.h"

typedef struct {
    Sweep sweep;
    View data;
    Channels channels;
} Params;
