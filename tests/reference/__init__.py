"""The primitives in float64, written from their definitions and sharing no code with dnnl_lz.

Each takes arrays in logical order, under the primitive's names for arguments and options, and
gives an Estimate per output: the exact value, and how far float32 arithmetic may stray from it.
"""

from .batch_norm import batch_norm_backward, batch_norm_forward
from .estimate import Estimate, assert_within
from .lrn import lrn_backward, lrn_forward
from .pooling import pooling_backward, pooling_forward
from .post_ops import apply_post_ops
from .reduction import reduction
from .weighted import reorder, weighted_sum

__all__ = [
    "Estimate",
    "apply_post_ops",
    "assert_within",
    "batch_norm_backward",
    "batch_norm_forward",
    "lrn_backward",
    "lrn_forward",
    "pooling_backward",
    "pooling_forward",
    "reduction",
    "reorder",
    "weighted_sum",
]
