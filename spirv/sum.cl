/* dst = the sum of scale * src over up to MAX_SOURCES tensors; with none, dst = scales[0]. */
#define STATELESS
#define MAX_ROWS_IN_FLIGHT 2
#include "common/map.h"

#define MAX_SOURCES 8

#define SOURCES SPEC(16)
#define DST SPEC(17)
#define SRC0 SPEC(18)
#define SRC1 SPEC(19)
#define SRC2 SPEC(20)
#define SRC3 SPEC(21)
#define SRC4 SPEC(22)
#define SRC5 SPEC(23)
#define SRC6 SPEC(24)
#define SRC7 SPEC(25)

typedef struct {
    Sweep sweep;
    View dst, srcs[MAX_SOURCES];
    float scales[MAX_SOURCES];
} Params;

typedef struct {
    Tensor dst, srcs[MAX_SOURCES];
    const float *scales;
} Task;

typedef vec Result;

INLINE Result compute(const Task *task, State state, idx i, int lanes) {
    vec total = task->scales[0];
    UNROLLED(n, MAX_SOURCES, SOURCES) {
        vec x = fetch(task->srcs[n], i, lanes);
        total = n == 0 ? x * total : fma(x, (vec)task->scales[n], total);
    }
    return total;
}

INLINE void deliver(const Task *task, Result total, idx i, int lanes) {
    put(task->dst, i, lanes, total);
}

#include <map_loop.h>

KERNEL sum(Params p, global void *dst, const global void *src0, const global void *src1,
           const global void *src2, const global void *src3, const global void *src4,
           const global void *src5, const global void *src6, const global void *src7) {
#define SOURCE(n) tensor(src##n, SRC##n, &p.srcs[n])
    Task task = {
        tensor(dst, DST, &p.dst),
        {SOURCE(0), SOURCE(1), SOURCE(2), SOURCE(3), SOURCE(4), SOURCE(5), SOURCE(6), SOURCE(7)},
        p.scales,
    };
    map(&task, &p.sweep);
}
