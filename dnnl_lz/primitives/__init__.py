"""The primitives. Each validates and plans once, then records launches into command lists."""

from .base import Primitive
from .batch_norm import BatchNormBackward, BatchNormForward
from .binary import Binary
from .eltwise import EltwiseBackward, EltwiseForward
from .lrn import LRNBackward, LRNForward
from .pooling import PoolingBackward, PoolingForward
from .prelu import PReLUBackward, PReLUForward
from .reduction import Reduction
from .reorder import Reorder
from .sum import Sum

__all__ = [
    "BatchNormBackward",
    "BatchNormForward",
    "Binary",
    "EltwiseBackward",
    "EltwiseForward",
    "LRNBackward",
    "LRNForward",
    "PReLUBackward",
    "PReLUForward",
    "PoolingBackward",
    "PoolingForward",
    "Primitive",
    "Reduction",
    "Reorder",
    "Sum",
]
