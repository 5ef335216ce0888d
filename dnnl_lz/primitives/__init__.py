"""The primitives. Each validates and plans once, then records launches into command lists."""

from .base import Primitive
from .batch_norm import BatchNormBackward, BatchNormForward
from .lrn import LRNBackward, LRNForward
from .pooling import PoolingBackward, PoolingForward
from .reduction import Reduction
from .reorder import Reorder
from .sum import Sum

__all__ = [
    "BatchNormBackward",
    "BatchNormForward",
    "LRNBackward",
    "LRNForward",
    "PoolingBackward",
    "PoolingForward",
    "Primitive",
    "Reduction",
    "Reorder",
    "Sum",
]
