/* The gradient of a direct convolution's weights, in parts that another launch adds up. */
#include "common/direct.h"

/* The traits of the tensor that has an element for each window. */
#define POOLED SPEC(28)

#include <direct_weights_loop.h>

typedef struct {
    Direct direct;
    Work work;
    idx part_step;
} Params;

KERNEL convolution_direct_weights(Params p, local float4 *shared, global float *partials,
                                  const global uchar *image, const global uchar *pooled) {
    correlate(&p.direct, &p.work, image, pooled, partials, p.part_step, (local float *)shared);
}
