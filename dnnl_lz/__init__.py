"""oneDNN's deep-learning primitives for Python, straight on the Level Zero driver API."""

import importlib as _importlib
import os as _os
import typing as _typing

from . import post_ops, primitives, ze
from ._base.version import __version__ as __version__
from ._runtime.memory import Memory
from ._runtime.pool import MemoryPool, PoolStatistics
from .engine import Engine
from .memory_desc import MemoryDesc

if _typing.TYPE_CHECKING:
    from . import profiler
    from .primitives import (
        BatchNormBackward,
        BatchNormForward,
        Binary,
        Concat,
        EltwiseBackward,
        EltwiseForward,
        GroupNormBackward,
        GroupNormForward,
        LayerNormBackward,
        LayerNormForward,
        LRNBackward,
        LRNForward,
        PoolingBackward,
        PoolingForward,
        PReLUBackward,
        PReLUForward,
        Primitive,
        Reduction,
        Reorder,
        ResamplingBackward,
        ResamplingForward,
        ShuffleBackward,
        ShuffleForward,
        SoftmaxBackward,
        SoftmaxForward,
        Sum,
    )
    from .profiler import Profiler

__all__ = [
    "BatchNormBackward",
    "BatchNormForward",
    "Binary",
    "Concat",
    "EltwiseBackward",
    "EltwiseForward",
    "Engine",
    "GroupNormBackward",
    "GroupNormForward",
    "LRNBackward",
    "LRNForward",
    "LayerNormBackward",
    "LayerNormForward",
    "Memory",
    "MemoryDesc",
    "MemoryPool",
    "PReLUBackward",
    "PReLUForward",
    "PoolStatistics",
    "PoolingBackward",
    "PoolingForward",
    "Primitive",
    "Profiler",
    "Reduction",
    "Reorder",
    "ResamplingBackward",
    "ResamplingForward",
    "ShuffleBackward",
    "ShuffleForward",
    "SoftmaxBackward",
    "SoftmaxForward",
    "Sum",
    "post_ops",
    "profiler",
    "ze",
]

if not _typing.TYPE_CHECKING:

    def __getattr__(name):
        # These load on first use, which keeps the import of the package quick.
        if name in primitives.__all__:
            globals()[name] = getattr(primitives, name)
            return globals()[name]
        if name not in ("Profiler", "profiler"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = _importlib.import_module(".profiler", __name__)
        return module if name == "profiler" else module.Profiler

    def __dir__():
        return sorted({*globals(), *__all__})


if _os.environ.get("DNNL_LZ_VERBOSE", "0") not in ("", "0"):
    from .profiler import _verbose

    _verbose.start(_os.environ["DNNL_LZ_VERBOSE"])
