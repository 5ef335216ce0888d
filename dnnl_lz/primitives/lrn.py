"""Local response normalization, forward and backward."""

from __future__ import annotations

from .. import dtypes
from .._base import checks
from .._kernels.target import Target
from .._layouts import CHANNEL_AXIS
from .._planning.norm.lrn import LRN
from ..engine import Engine
from ..memory_desc import MemoryDesc
from .base import Primitive, check_desc, check_forward, writable_like


class LRNForward(Primitive):
    """``dst = src * (k + alpha * mean(src ** 2 over a window)) ** -beta``.

    The window has `local_size` positions along the channels (``across_channels``) or along each
    spatial axis (``within_channel``), and counts as full at the borders too. For an even size,
    `convention` picks whose window to use: ``onednn``, ``torch`` or ``onnx``. The backward pass
    needs no workspace, so `training` changes nothing.
    """

    def __init__(
        self,
        engine: Engine | Target,
        src: MemoryDesc,
        *,
        local_size: int = 5,
        alpha: float = 1e-4,
        beta: float = 0.75,
        k: float = 1.0,
        algorithm: str = "across_channels",
        convention: str = "onednn",
        training: bool = False,
    ) -> None:
        self._src = src = check_desc("src", src, dtypes.FLOAT_NAMES, (2, 5))
        size = checks.integer("local_size", local_size, 1, checks.INT32_MAX)
        checks.choice("algorithm", algorithm, ("across_channels", "within_channel"))
        checks.choice("convention", convention, ("onednn", "torch", "onnx"))
        checks.flag("training", training)
        axes = (CHANNEL_AXIS,) if algorithm == "across_channels" else tuple(range(2, src.ndim))
        longest = max((src.shape[axis] - 1 for axis in axes), default=0)
        self._layer = LRN(
            data=writable_like(src),
            axes=axes,
            before=min((size - (convention != "torch")) // 2, longest),
            after=min((size - (convention != "onnx")) // 2, longest),
            alpha=checks.real("alpha", alpha) / size ** len(axes),
            beta=checks.real("beta", beta),
            k=checks.real("k", k),
        )
        checks.real("2 * alpha * beta", 2 * self._layer.alpha * self._layer.beta)
        self._set_up(engine, self._layer.either_pass(), {"src": src}, {"dst": self._layer.data})


class LRNBackward(Primitive):
    """The gradient of an `LRNForward`, from `src` and `diff_dst`."""

    def __init__(self, forward: LRNForward) -> None:
        layer = check_forward(forward, LRNForward)._layer
        inputs = {"src": forward._src, "diff_dst": layer.data}
        self._set_up(forward._home, layer.either_pass(), inputs, {"diff_src": layer.data})
