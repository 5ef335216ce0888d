/* The rows of src where they lie, for a micro-kernel that needs no copy of them. */
#pragma once

#include "units/x86.h"

#ifdef GATHERED_FACTORS
#define STRIPS_AHEAD 2

/* The windows before have read all but the last run of those that come. */
INLINE void expect_windows(Factor f, const Run *last) {
    idx ahead = STRIPS_AHEAD * STRIP * f.gather->across.steps[0] * WORD_OPERAND.size;
    UNROLLED(i, TALL_STRIP, STRIP)
        prefetch_line((const global uchar *)last->rows[i] + ahead);
}
#else
typedef char RunStart;
#define join_runs(...) (void)0
#endif

/* Cuts the depths from `k` to `end` into runs, and returns their number. */
INLINE int cut_runs(Factor f, idx k, idx end, RunStart *starts, Run *runs) {
#ifdef GATHERED_FACTORS
    if (is(f, GATHERED))
        return cut_gathered(f, k, end, starts, runs);
#endif
    runs->words = (end - k) / PER_WORD;
    runs[1].words = 1;
    return (end - k) % PER_WORD ? 2 : 1;
}

/* At so many `rows`, the last of which also fills the strip up. The padding reads `zeros`, and a
 * last word that the depth does not fill is put together in `tails`. */
INLINE void aim_runs(Factor f, idx first, int rows, idx k, idx end, const RunStart *starts,
                     Run *runs, int count, const void *zeros, uint *tails) {
#ifdef GATHERED_FACTORS
    if (is(f, GATHERED)) {
        aim_gathered(f, first, rows, starts, runs, count, zeros);
        return expect_windows(f, runs + count - 1);
    }
#endif
    int size = WORD_OPERAND.size;
    ulong address = (ulong)factor_address(f, factor_offset(f, first, k));
    UNROLLED(i, TALL_STRIP, STRIP) {
        runs->rows[i] = address;
        address += i + 1 < rows ? f.layout->values.row * size : 0;
    }
    if (PER_WORD == 1 || count == 1)
        return;
    /* The depth has a whole word, so the one that ends with it lies inside the row. */
    UNROLLED(i, TALL_STRIP, STRIP) {
        uint last = *(const global UnalignedWord *)(runs->rows[i] + (end - k) * size - 4);
        tails[i] = last >> 8 * size * (PER_WORD - (end - k) % PER_WORD);
        runs[1].rows[i] = (ulong)(tails + i);
    }
}
