"""The primitives in float64, written from their definitions, apart from planners and kernels.

Each takes arrays in logical order, under the primitive's names for arguments and options, and
gives an Estimate per output: the exact value, and how far float32 arithmetic may stray from it.
The tests, the benchmarks and the commands compare with them. No primitive computes with them.
"""

from .arrays import arg_reduction, cumulative_sum, gather, general_elementwise, pad, scatter
from .attention import attention_backward, attention_backward_noise, attention_forward
from .batch_norm import batch_norm_backward, batch_norm_forward
from .convolution import (
    convolution_backward_data,
    convolution_backward_weights,
    convolution_forward,
    deconvolution_forward,
)
from .elementwise import binary, eltwise_backward, eltwise_forward, prelu_backward, prelu_forward
from .estimate import Array, Estimate, Estimates, WrongResult, assert_within
from .lrn import lrn_backward, lrn_forward
from .matrix import (
    inner_product_backward_data,
    inner_product_backward_weights,
    inner_product_forward,
    matmul,
)
from .moves import (
    concat,
    resampling_backward,
    resampling_forward,
    shuffle_backward,
    shuffle_forward,
)
from .normalization import (
    group_norm_backward,
    group_norm_forward,
    layer_norm_backward,
    layer_norm_forward,
    layer_norm_statistics,
)
from .pooling import pooling_backward, pooling_forward
from .post_ops import apply_post_ops
from .reduction import reduction
from .rnn import rnn_backward, rnn_forward
from .softmax import softmax_backward, softmax_forward
from .weighted import reorder, weighted_sum

__all__ = [
    "Array",
    "Estimate",
    "Estimates",
    "WrongResult",
    "apply_post_ops",
    "arg_reduction",
    "assert_within",
    "attention_backward",
    "attention_backward_noise",
    "attention_forward",
    "batch_norm_backward",
    "batch_norm_forward",
    "binary",
    "concat",
    "convolution_backward_data",
    "convolution_backward_weights",
    "convolution_forward",
    "cumulative_sum",
    "deconvolution_forward",
    "eltwise_backward",
    "eltwise_forward",
    "gather",
    "general_elementwise",
    "group_norm_backward",
    "group_norm_forward",
    "inner_product_backward_data",
    "inner_product_backward_weights",
    "inner_product_forward",
    "layer_norm_backward",
    "layer_norm_forward",
    "layer_norm_statistics",
    "lrn_backward",
    "lrn_forward",
    "matmul",
    "pad",
    "pooling_backward",
    "pooling_forward",
    "prelu_backward",
    "prelu_forward",
    "reduction",
    "reorder",
    "resampling_backward",
    "resampling_forward",
    "rnn_backward",
    "rnn_forward",
    "scatter",
    "shuffle_backward",
    "shuffle_forward",
    "softmax_backward",
    "softmax_forward",
    "weighted_sum",
]
