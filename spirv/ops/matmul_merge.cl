/* Adds up the parts of a product whose depth was split, in their order, and completes it. */
#include "common/epilogue.h"

/* So many parts are loaded before the first is added. */
#define PARTS_IN_FLIGHT SPEC(1)
#ifdef __NVPTX__
#define MAX_PARTS_IN_FLIGHT 16
#else
#define MAX_PARTS_IN_FLIGHT 1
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
        _Pragma("nounroll") for (idx part = 0; part < p.parts; part += PARTS_IN_FLIGHT) {
            Numbers terms[MAX_PARTS_IN_FLIGHT];
            UNROLLED(n, MAX_PARTS_IN_FLIGHT, PARTS_IN_FLIGHT) {
                size_t start = (size_t)(min(part + n, p.parts - 1) * p.count + i) * LANES;
                terms[n] = read_run(4, (const global uchar *)(partials + start), LANES);
            }
            UNROLLED(n, MAX_PARTS_IN_FLIGHT, PARTS_IN_FLIGHT) {
                Numbers term = part + n < p.parts ? terms[n] : 0, next = add_numbers(sums, term);
                ivec wrapped = as_ivec((sums ^ next) & (term ^ next)) < 0;
                carries += INTEGER ? wrapped & (as_ivec(term) >> 31 | 1) : 0;
                sums = next;
            }
        }
        Spot at = {.batch = i};
        at.column = split_off(&at.batch, p.vectors) * LANES;
        at.row = split_off(&at.batch, p.rows);
        at.lanes = min(p.shape.columns - at.column, (idx)LANES);
        complete(&epilogue, at, sums, carries);
    }
}
