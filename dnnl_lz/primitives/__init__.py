"""The primitives. Each validates and plans once, then records launches into command lists."""

from .base import Primitive
from .batch_norm import BatchNormBackward, BatchNormForward
from .binary import Binary
from .concat import Concat
from .eltwise import EltwiseBackward, EltwiseForward
from .group_norm import GroupNormBackward, GroupNormForward
from .layer_norm import LayerNormBackward, LayerNormForward
from .lrn import LRNBackward, LRNForward
from .pooling import PoolingBackward, PoolingForward
from .prelu import PReLUBackward, PReLUForward
from .reduction import Reduction
from .reorder import Reorder
from .resampling import ResamplingBackward, ResamplingForward
from .shuffle import ShuffleBackward, ShuffleForward
from .softmax import SoftmaxBackward, SoftmaxForward
from .sum import Sum

__all__ = [
    "BatchNormBackward",
    "BatchNormForward",
    "Binary",
    "Concat",
    "EltwiseBackward",
    "EltwiseForward",
    "GroupNormBackward",
    "GroupNormForward",
    "LRNBackward",
    "LRNForward",
    "LayerNormBackward",
    "LayerNormForward",
    "PReLUBackward",
    "PReLUForward",
    "PoolingBackward",
    "PoolingForward",
    "Primitive",
    "Reduction",
    "Reorder",
    "ResamplingBackward",
    "ResamplingForward",
    "ShuffleBackward",
    "ShuffleForward",
    "SoftmaxBackward",
    "SoftmaxForward",
    "Sum",
]
