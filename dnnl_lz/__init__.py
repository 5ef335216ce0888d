"""oneDNN's deep-learning primitives for Python, straight on the Level Zero driver API."""

from . import post_ops, ze
from ._memory import Memory
from ._pool import MemoryPool, PoolStatistics
from .engine import Engine
from .memory_desc import MemoryDesc

__version__ = "0.1.0"

__all__ = [
    "Engine",
    "Memory",
    "MemoryDesc",
    "MemoryPool",
    "PoolStatistics",
    "post_ops",
    "ze",
]
