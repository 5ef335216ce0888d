/* Nearest and linear resampling over up to three axes, forward and backward. */
#include "common/resampling.h"

#include <resampling_loop.h>

KERNEL resampling(Params p, local uint4 *stage, global void *restrict dst,
                  const global void *restrict src, const global int *restrict table,
                  const global void *restrict lookups) {
    View src_lanes = {p.src.lane_step, p.src.planes.ahead}, dst_lanes = {p.dst.lane_step};
    Probe probe = 0.0f;
    Task task = {
        &p,
        tensor(src, SRC, &src_lanes),
        tensor(dst, DST, &dst_lanes),
        table,
        lookups,
        (local uchar *)stage,
        &probe,
    };
    resample(&task);
}
