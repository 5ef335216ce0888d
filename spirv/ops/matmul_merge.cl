/* Adds up the parts of a product whose depth was split, in their order, and completes it. */
#include "common/epilogue.h"

/* Keeps several loads in flight. SPIR-V 1.2 has no way to ask for it. */
#ifdef __NVPTX__
#define PARTLY_UNROLLED _Pragma("unroll 4")
#else
#define PARTLY_UNROLLED
#endif

/* Each row of `partials` is padded to `vectors` of LANES. A work-item takes `run` of those. */
typedef struct {
    Shape shape;
    EpilogueLayout epilogue;
    Axis vectors, rows;
    idx parts, count, run;
} Params;

KERNEL matmul_merge(Params p, const global uint *partials, EPILOGUE_PARAMETERS) {
    PostOps post_ops = POST_OPS;
    Epilogue epilogue = EPILOGUE(&p.shape, &p.epilogue, &post_ops);
    idx first = item_index() * p.run, end = min(first + p.run, p.count);
    for (idx i = first; i < end; i++) {
        Numbers sums = 0;
        ivec carries = 0;
        PARTLY_UNROLLED for (idx part = 0; part < p.parts; part++) {
            const global uint *from = partials + (size_t)(part * p.count + i) * LANES;
            Numbers term = read_run(4, (const global uchar *)from, LANES);
            Numbers next = add_numbers(sums, term);
            ivec wrapped = as_ivec((sums ^ next) & (term ^ next)) < 0;
            carries += INTEGER ? wrapped & (as_ivec(term) >> 31 | 1) : 0;
            sums = next;
        }
        Spot at = {.batch = i};
        at.column = split_off(&at.batch, p.vectors) * LANES;
        at.row = split_off(&at.batch, p.rows);
        at.lanes = min(p.shape.columns - at.column, (idx)LANES);
        complete(&epilogue, at, sums, carries);
    }
}
