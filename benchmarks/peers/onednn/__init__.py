"""The real oneDNN on the CPU, through its C API: a peer for benchmarks and differential tests.

DNNL_LZ_ONEDNN names the library, such as ``libdnnl.so.3`` of conda-forge's ``onednn``. Use it
in a process of its own, started with `process_environment()`.

Tensors are described by dnnl_lz's MemoryDesc, and arguments go by dnnl_lz's names::

    lrn = onednn.lrn_forward(desc, local_size=5)
    call = lrn.bind(src=array)   # lays the array out as `desc` says, and allocates the rest
    call()                       # runs and waits; as often as you like
    call["dst"].numpy()
"""

from .convolution import (
    convolution_backward_data,
    convolution_backward_weights,
    convolution_forward,
)
from .elementwise import (
    binary,
    eltwise_backward,
    eltwise_forward,
    prelu_backward,
    prelu_forward,
    weighted_sum,
)
from .library import LIBRARY_VARIABLE, OneDnnError, UnimplementedError, process_environment, version
from .moves import concat, reorder, shuffle_backward, shuffle_forward
from .normalization import (
    batch_norm_backward,
    batch_norm_forward,
    group_norm_backward,
    group_norm_forward,
    layer_norm_backward,
    layer_norm_forward,
)
from .products import (
    inner_product_backward_data,
    inner_product_backward_weights,
    inner_product_forward,
    matmul,
)
from .recurrent import RnnStack, rnn_backward, rnn_forward
from .runtime import Call, Primitive, Tensor
from .softmax import softmax_backward, softmax_forward
from .windows import (
    lrn_backward,
    lrn_forward,
    pooling_backward,
    pooling_forward,
    reduction,
    resampling_backward,
    resampling_forward,
)

__all__ = [
    "LIBRARY_VARIABLE",
    "Call",
    "OneDnnError",
    "Primitive",
    "RnnStack",
    "Tensor",
    "UnimplementedError",
    "batch_norm_backward",
    "batch_norm_forward",
    "binary",
    "concat",
    "convolution_backward_data",
    "convolution_backward_weights",
    "convolution_forward",
    "eltwise_backward",
    "eltwise_forward",
    "group_norm_backward",
    "group_norm_forward",
    "inner_product_backward_data",
    "inner_product_backward_weights",
    "inner_product_forward",
    "layer_norm_backward",
    "layer_norm_forward",
    "lrn_backward",
    "lrn_forward",
    "matmul",
    "pooling_backward",
    "pooling_forward",
    "prelu_backward",
    "prelu_forward",
    "process_environment",
    "reduction",
    "reorder",
    "resampling_backward",
    "resampling_forward",
    "rnn_backward",
    "rnn_forward",
    "shuffle_backward",
    "shuffle_forward",
    "softmax_backward",
    "softmax_forward",
    "version",
    "weighted_sum",
]
