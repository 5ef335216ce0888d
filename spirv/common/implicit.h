/* The kernels of implicit products, as convolutions are: gathered factors, the epilogue, and the
 * loop of the file that includes this.
 *
 * The epilogue sees a finer shape than the loop does. The loop's rows or its columns are cut into
 * runs, each of which is one more matrix of the epilogue's batch. */
#pragma once

#define GATHERED_FACTORS
#include "epilogue.h"
#include "factor.h"

#define SRC SPEC(23)
#define WEIGHTS SPEC(24)
/* One of Cut. */
#define CUT SPEC(25)
/* How many Borders count. */
#define BORDER_COUNT SPEC(26)

/* A vector may hold the ends of several RAGGED_COLUMNS. */
enum Cut { UNCUT, CUT_ROWS, CUT_COLUMNS, RAGGED_COLUMNS };

/* The column sums leave out the taps in the padding, and so differ from row to row. Along each axis
 * of the `windows`, innermost first, those from `low` to `high` share theirs. */
typedef struct {
    Axis windows;
    int low, high;
    idx step;
} Border;

typedef struct {
    Tiling tiling;
    Gather src, weights;
    Shape result;
    Axis run; /* longer than a matrix of the result if it is padded */
    idx runs;
    Border borders[SPATIAL_RANK];
    EpilogueLayout epilogue;
} Params;

typedef struct {
    const Params *p;
    const global uchar *src, *weights;
    const FactorLayout *src_layout, *weights_layout;
    Epilogue epilogue;
} Task;

/* All that a factor needs if it is not GATHERED. */
INLINE void lay_out(FactorLayout *layout, const Gather *gather, int traits) {
    idx along = gather->along.steps[0], across = gather->across.steps[0];
    layout->values.row = traits & ALONG_DEPTH ? across : along;
    layout->values.column = traits & ALONG_DEPTH ? along : across;
    layout->span = gather->span;
}

INLINE Factor gathered(const Task *task, const global uchar *values, const Gather *gather,
                       const FactorLayout *layout, int traits, idx batch) {
    uidx start = gather->start;
    UNROLLED(axis, MAX_BATCH_RANK, BATCH_RANK)
        start += split_off(&batch, task->p->tiling.shape.batch[axis]) * gather->batch[axis];
    return (Factor){values, 0, 0, start, layout, traits, gather};
}

INLINE Factor src_factor(const Task *task, idx batch) {
    return gathered(task, task->src, &task->p->src, task->src_layout, SRC, batch);
}

INLINE Factor weights_factor(const Task *task, idx batch) {
    return gathered(task, task->weights, &task->p->weights, task->weights_layout, WEIGHTS, batch);
}

INLINE Spot spot_of(const Task *task, Tile tile, int row, int column) {
    const Params *p = task->p;
    Spot at = {tile.batch, tile.part, tile.row + row, tile.column + column};
    if (CUT == UNCUT)
        return at;
    idx outer = CUT == CUT_ROWS ? at.row : at.column, inner = split_off(&outer, p->run);
    at.batch = at.batch * p->runs + outer;
    at.row = CUT == CUT_ROWS ? inner : at.row;
    at.column = CUT == CUT_ROWS ? at.column : inner;
    return at;
}

INLINE idx border_offset(const Params *p, idx row) {
    idx offset = 0;
    UNROLLED(n, SPATIAL_RANK, BORDER_COUNT) {
        const Border *border = &p->borders[n];
        int window = split_off(&row, border->windows);
        offset += (min(window, border->low) + max(window - border->high, 0)) * border->step;
    }
    return offset;
}

INLINE Epilogue epilogue_of_row(const Task *task, idx row) {
    Epilogue epilogue = task->epilogue;
    size_t offset = 4 * (size_t)border_offset(task->p, row);
    epilogue.options[COLUMN_SUMS] += offset;
    epilogue.options[TERM_COUNTS] += offset;
    return epilogue;
}

/* Those of `lanes` that are in the run of `at`. */
INLINE int lanes_in_run(const Params *p, Spot at, int lanes) {
    return CUT == RAGGED_COLUMNS ? min((idx)lanes, p->run.extent - at.column) : lanes;
}

/* Gives `at` those of `lanes` that are no padding, and tells whether there are any. */
INLINE bool trim(const Params *p, Spot *at, int lanes) {
    at->lanes = CUT < CUT_COLUMNS ? lanes : min((idx)lanes, p->result.columns - at->column);
    return CUT == CUT_ROWS ? at->row < p->result.rows : CUT == UNCUT || at->lanes > 0;
}

#ifdef CPU_SCHEDULE
INLINE void finish_rows(const Task *task, Tile tile, int row, int rows, int column, int lanes,
                        const uint *sums, int pitch) {
    const Params *p = task->p;
    _Pragma("nounroll") for (int down = 0, across = 0; down < rows;) {
        Epilogue epilogue = epilogue_of_row(task, tile.row + row + down);
        Spot at = spot_of(task, tile, row + down, column + across);
        int count = BORDER_COUNT ? 1 : rows - down, taken = lanes_in_run(p, at, lanes - across);
        count = CUT == CUT_ROWS ? min((idx)count, p->run.extent - at.row) : count;
        if (trim(p, &at, taken))
            complete_rows(&epilogue, at, min((idx)count, p->result.rows - at.row),
                          sums + down * pitch + across, pitch);
        across = CUT == RAGGED_COLUMNS && across + taken < lanes ? across + taken : 0;
        down += across ? 0 : count;
    }
}

INLINE void finish(const Task *task, Tile tile, int row, int column, int lanes, Numbers sums) {
    Numbers padded[2] = {sums};
    finish_rows(task, tile, row, 1, column, lanes, (const uint *)padded, 0);
}

INLINE void expect_finish(const Task *task, Tile tile, int row, int rows, int column, int vectors) {
    expect_rows(&task->epilogue, spot_of(task, tile, row, column), rows, vectors);
}
#else
INLINE Numbers without_first(Numbers x, int lanes) {
    x = lanes & 4 ? x.s45670123 : x;
    x = lanes & 2 ? x.s23456701 : x;
    return lanes & 1 ? x.s12345670 : x;
}

INLINE void finish(const Task *task, Tile tile, int row, int column, int lanes, Numbers sums) {
    Epilogue epilogue = epilogue_of_row(task, tile.row + row);
    _Pragma("nounroll") do {
        Spot at = spot_of(task, tile, row, column);
        int taken = lanes_in_run(task->p, at, lanes);
        /* Only an aligned vector may be stored whole. */
        if (CUT == RAGGED_COLUMNS && access_of(DST) == RUN)
            taken = min(taken, LANES - ((int)at.column & (LANES - 1)));
        if (trim(task->p, &at, taken))
            complete(&epilogue, at, sums, 0);
        if (CUT != RAGGED_COLUMNS || taken == lanes)
            break;
        sums = without_first(sums, taken);
        column += taken;
        lanes -= taken;
    }
    while (true)
        ;
}
#endif

/* The kernel `name`, to follow its attributes. */
#define IMPLICIT_PRODUCT(name)                                                                     \
    name(Params p, SHARED_PARAMETER const global uchar *src, const global uchar *weights,          \
         EPILOGUE_PARAMETERS) {                                                                    \
        PostOps post_ops = POST_OPS;                                                               \
        FactorLayout src_layout, weights_layout;                                                   \
        lay_out(&src_layout, &p.src, SRC);                                                         \
        lay_out(&weights_layout, &p.weights, WEIGHTS);                                             \
        Task task = {&p,                                                                           \
                     src,                                                                          \
                     weights,                                                                      \
                     &src_layout,                                                                  \
                     &weights_layout,                                                              \
                     EPILOGUE(&p.result, &p.epilogue, &post_ops)};                                 \
        multiply(&task, &p.tiling SHARED_ARGUMENT);                                                \
    }
