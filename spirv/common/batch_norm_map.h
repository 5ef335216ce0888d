/* What batch normalization's element-wise passes share. */
#pragma once

#define GATHERS
#include "batch_norm.h"
#include "map.h"

typedef struct {
    Sweep sweep;
    View data;
    Channels channels;
} Params;

/* A load from a tensor that the statistics or the sums have read. If it `is_cached` still, it gives
 * up its place first, so that the cache keeps what has yet to be read again. */
INLINE vec load_again(Tensor t, idx offset, int lanes, bool is_cached) {
#ifdef __NVPTX__
    if (is_cached && type_of(t.traits) == F32 && LANES == 4 && moves_whole(t, lanes))
        return as_vec(stream_in(true, address_of(t, offset), 16));
#endif
    return load_next(t, offset, lanes);
}
