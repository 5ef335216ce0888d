"""The primitives. Each validates and plans once, then records launches into command lists."""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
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

# A family's module loads on first use, which keeps the import of the package quick.
_MODULES = {
    "Primitive": "base",
    "BatchNorm": "batch_norm",
    "Binary": "binary",
    "Concat": "concat",
    "Eltwise": "eltwise",
    "GroupNorm": "group_norm",
    "LayerNorm": "layer_norm",
    "LRN": "lrn",
    "Pooling": "pooling",
    "PReLU": "prelu",
    "Reduction": "reduction",
    "Reorder": "reorder",
    "Resampling": "resampling",
    "Shuffle": "shuffle",
    "Softmax": "softmax",
    "Sum": "sum",
}

if not _typing.TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        family = name.removesuffix("Forward").removesuffix("Backward")
        globals()[name] = getattr(_importlib.import_module(f".{_MODULES[family]}", __name__), name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *__all__})
