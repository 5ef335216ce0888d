"""oneDNN's deep-learning primitives for Python, straight on the Level Zero driver API."""

from . import post_ops, ze
from ._memory import Memory
from ._pool import MemoryPool, PoolStatistics
from .engine import Engine
from .memory_desc import MemoryDesc
from .primitives import (
    BatchNormBackward,
    BatchNormForward,
    LRNBackward,
    LRNForward,
    PoolingBackward,
    PoolingForward,
    Primitive,
    Reduction,
    Reorder,
    Sum,
)

__version__ = "0.1.0"

__all__ = [
    "BatchNormBackward",
    "BatchNormForward",
    "Engine",
    "LRNBackward",
    "LRNForward",
    "Memory",
    "MemoryDesc",
    "MemoryPool",
    "PoolStatistics",
    "PoolingBackward",
    "PoolingForward",
    "Primitive",
    "Reduction",
    "Reorder",
    "Sum",
    "post_ops",
    "ze",
]
