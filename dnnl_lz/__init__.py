"""oneDNN's deep-learning primitives for Python, straight on the Level Zero driver API."""

import importlib as _importlib
import os as _os
import typing as _typing

from . import post_ops as post_ops, primitives as primitives, ze as ze
from ._base.version import __version__ as __version__
from ._kernels.target import Target as Target
from ._runtime.memory import Memory as Memory
from ._runtime.pool import MemoryPool as MemoryPool, PoolStatistics as PoolStatistics
from ._runtime.reversed_view import ReversedView as ReversedView
from .engine import Engine as Engine
from .memory_desc import MemoryDesc as MemoryDesc

if _typing.TYPE_CHECKING:
    from . import onnx as onnx, profiler as profiler
    from .primitives import *  # noqa: F403
    from .profiler import Profiler as Profiler
else:
    __all__ = ["Engine", "Memory", "MemoryDesc", "MemoryPool", "PoolStatistics", "Profiler"]
    __all__ += ["ReversedView", "Target", "post_ops", "profiler", "ze", *primitives.__all__]

    def __getattr__(name):
        # These load on first use, which keeps the import of the package quick.
        if name in primitives.__all__:
            globals()[name] = getattr(primitives, name)
            return globals()[name]
        if name == "onnx":
            return _importlib.import_module(".onnx", __name__)
        if name not in ("Profiler", "profiler"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = _importlib.import_module(".profiler", __name__)
        return module if name == "profiler" else module.Profiler

    def __dir__():
        return sorted({*globals(), *__all__})


if _os.environ.get("DNNL_LZ_VERBOSE", "0") not in ("", "0"):
    from .profiler import _verbose

    _verbose.start(_os.environ["DNNL_LZ_VERBOSE"])
