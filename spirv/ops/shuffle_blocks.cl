/* Shuffles blocked channels that are too many for a table, and keeps every bit. */
#define STATELESS
#define MAX_ROWS_IN_FLIGHT 1
#include "common/map.h"

#define SRC SPEC(16)
#define DST SPEC(17)
#define CHANNEL SPEC(18)
#define BLOCK SPEC(19)

typedef struct {
    Sweep sweep;
    View dst;
    View src;     /* of channel 0 */
    View channel; /* its offsets are dst's channels */
    Axis rows;    /* of the matrix that src's channels make */
    idx columns, block_stride;
} Params;

typedef struct {
    const Params *p;
    Tensor src, dst;
} Task;

typedef uvec Result;

/* Padding lanes stay where they are. */
INLINE idx source_of(const Params *p, idx i) {
    idx channel = locate(CHANNEL, &p->channel, i), column = channel;
    idx row = split_off(&column, p->rows);
    channel = column < p->columns ? row * p->columns + column : channel;
    return locate(SRC, &p->src, i) + (channel >> log2_of(BLOCK)) * p->block_stride +
           (channel & (BLOCK - 1));
}

INLINE Result compute(const Task *task, State state, idx i, int lanes) {
    uvec bits = 0;
    _Pragma("nounroll") for (int lane = 0; lane < lanes; lane++) {
        const global uchar *address = address_of(task->src, source_of(task->p, i + lane));
        bits = LANE_IDS == lane ? read_element(size_of(type_of(SRC)), address) : bits;
    }
    return bits;
}

INLINE void deliver(const Task *task, Result bits, idx i, int lanes) {
    store_bits(task->dst, offset_of(task->dst, i), lanes, bits);
}

#include <map_loop.h>

KERNEL shuffle_blocks(Params p, global void *dst, const global void *restrict src) {
    Task task = {&p, tensor(src, SRC, &p.src), tensor(dst, DST, &p.dst)};
    map(&task, &p.sweep);
}
