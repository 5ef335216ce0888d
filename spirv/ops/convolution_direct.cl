/* Depthwise convolutions and those of small groups, plain or transposed. */
#include "common/direct_forward.h"

#include <direct_loop.h>

KERNEL convolution_direct(Params p, local float4 *shared, const global uchar *src,
                          const global uchar *weights, EPILOGUE_PARAMETERS) {
    PostOps post_ops = POST_OPS;
    Task task = {&p, src, weights, EPILOGUE(&p.shape, &p.epilogue, &post_ops)};
    convolve(&task, &p.work, (local float *)shared);
}
