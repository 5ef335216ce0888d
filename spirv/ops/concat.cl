/* Joins the rows of up to MAX_SOURCES matrices of one type, keeping every bit. The work follows
 * dst, so its stores are whole and aligned wherever the seams fall. */
#include "common/map.h"

#define MAX_SOURCES 16

#define DST SPEC(16)
/* These two serve the GPU: the number of sources, and whether each vector of dst is an aligned
 * vector of one of them. */
#define SOURCES SPEC(17)
#define WHOLE_VECTORS SPEC(18)

typedef struct {
    idx start, length; /* its part of a joined row */
    idx pitch, span;
} Source;

typedef struct {
#ifdef CPU_SCHEDULE
    idx total, band_length;
#else
    Sweep sweep;
#endif
    View dst;
    Axis row;
    idx count;
    Source sources[MAX_SOURCES];
} Params;

typedef struct {
    const Params *p;
    Tensor dst;
    const global uchar *sources[MAX_SOURCES];
} Task;

#include <concat_loop.h>

_Static_assert(MAX_SOURCES == 16, "EACH_SOURCE lists the sources");
// clang-format off
#define EACH_SOURCE(X)                                                                             \
    X(0), X(1), X(2), X(3), X(4), X(5), X(6), X(7), X(8), X(9), X(10), X(11), X(12), X(13), X(14), \
    X(15)
// clang-format on
#define SOURCE(n) src##n
#define PARAMETER(n) const global uchar *restrict SOURCE(n)

KERNEL concat(Params p, global void *dst, EACH_SOURCE(PARAMETER)) {
    Task task = {&p, tensor(dst, DST, &p.dst), {EACH_SOURCE(SOURCE)}};
    join(&task);
}
