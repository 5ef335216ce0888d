/* The rows of src where they lie, for a micro-kernel that needs no copy of them. Each run of the
 * depth is a multiple of UNROLLED_WORDS. */
#pragma once

#include "units/x86.h"

#ifdef GATHERED_FACTORS
/* The same for all strips of a block. */
typedef Share RunStart;

INLINE int cut_gathered(Factor f, idx k, idx end, RunStart *starts, Run *runs) {
    int count = 0;
    _Pragma("nounroll") for (; k < end; count++) {
        starts[count] = share_of(f.gather, f.traits, true, k);
        idx length = min(starts[count].left, end - k);
        runs[count].words = length / PER_WORD;
        k += length;
    }
    return count;
}

INLINE void aim_gathered(Factor f, idx first, int rows, const RunStart *starts, Run *runs,
                         int count, const void *zeros) {
    const Gather *gather = f.gather;
    Share share = share_of(gather, f.traits, false, first);
    int8 down = min((int8)(0, 1, 2, 3, 4, 5, 6, 7), rows - 1), places[SPATIAL_RANK];
    long8 offsets = (long)share.offset + convert_long8(down) * gather->across.steps[0];
    UNROLLED(n, SPATIAL_RANK, SPATIAL_RANK)
        places[n] = share.coordinates[n] + (n ? 0 : down * gather->edges[0].stride);
    _Pragma("nounroll") for (int row = 0; share.left < rows - row;) {
        row += share.left;
        share = share_of(gather, f.traits, false, first + row);
        int8 later = down - row;
        offsets = convert_long8(later) < 0
                      ? offsets
                      : (long)share.offset + convert_long8(later) * gather->across.steps[0];
        UNROLLED(n, SPATIAL_RANK, SPATIAL_RANK)
            places[n] = later < 0
                            ? places[n]
                            : share.coordinates[n] + (n ? 0 : later * gather->edges[0].stride);
    }
    offsets *= WORD_OPERAND.size;
    _Pragma("nounroll") for (int run = 0; run < count; run++) {
        int8 is_inside = -1;
        UNROLLED(n, SPATIAL_RANK, SPATIAL_RANK) {
            if (has_edge(f.traits, n))
                is_inside &= as_uint8(places[n] + starts[run].coordinates[n]) <
                             (uint)gather->edges[n].extent;
        }
        long8 addresses = offsets + (long)factor_address(f, f.start + starts[run].offset);
        vstore8(convert_long8(is_inside) ? addresses : (long)zeros, 0, (long *)runs[run].rows);
    }
}
#else
typedef char RunStart;
#endif

/* Cuts the depths from `k` to `end` into runs, and returns their number. */
INLINE int cut_runs(Factor f, idx k, idx end, RunStart *starts, Run *runs) {
#ifdef GATHERED_FACTORS
    if (is(f, GATHERED))
        return cut_gathered(f, k, end, starts, runs);
#endif
    runs->words = (end - k) / PER_WORD;
    return 1;
}

/* At so many `rows`, the last of which also fills the strip up. The padding reads `zeros`. */
INLINE void aim_runs(Factor f, idx first, int rows, idx k, const RunStart *starts, Run *runs,
                     int count, const void *zeros) {
#ifdef GATHERED_FACTORS
    if (is(f, GATHERED))
        return aim_gathered(f, first, rows, starts, runs, count, zeros);
#endif
    UNROLLED(i, MAX_STRIP, STRIP)
        runs->rows[i] = (ulong)factor_address(f, factor_offset(f, first + min(i, rows - 1), k));
}
