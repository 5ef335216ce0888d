/* LRN across channels, forward or backward, for windows of up to nine. */
#define FIXED_STEPS
#include "common/lrn_across.h"

#include <lrn_loop.h>

KERNEL lrn_across(Params p, local uint4 *stage, global void *dst, const global void *restrict src,
                  const global void *restrict diff_dst) {
    Peaks peaks = {0};
    Task task = {&p,
                 tensor(dst, DATA, &p.channels),
                 tensor(src, DATA, &p.channels),
                 tensor(diff_dst, DATA, &p.channels),
                 (local uchar *)stage,
                 &peaks};
    normalize_across(&task);
}
