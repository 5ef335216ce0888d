"""Local response normalization, forward and backward."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from .. import dtypes
from .._base import checks
from .._layouts import CHANNEL_AXIS
from .._planning.core.builder import Builder, Call, Unsuitable, pointer
from .._planning.core.space import Operand, axis_fields, size_of, walk
from .._planning.loops.map import Map
from .._planning.movement import moves
from .._planning.norm.lrn_across import normalize_across
from ..engine import Engine
from ..memory_desc import MemoryDesc
from .base import Implementation, Primitive, check_desc, check_forward, writable_like

# As in spirv/lrn_general.cl.
_FORWARD_PASS, _TERMS_PASS, _GRADIENT_PASS = range(3)
_WINDOW_AXES = 3
# Within these bounds, every step of spirv/common/lrn.h stays well inside float32's range.
_PLAIN_K = 2.0**-20, 2.0**20
_PLAIN_ALPHA = 2.0**-60, 2.0**10
_PLAIN_BETA = 2.0
_PLAIN_OMEGA = 2.0**30
_PLAIN_SQUARES = 2.0**40


@dataclass(frozen=True)
class _Layer:
    """What both passes know. All tensors lie as `data` does, and `alpha` is per element."""

    data: MemoryDesc
    axes: tuple[int, ...]
    before: int
    after: int
    alpha: float
    beta: float
    k: float

    def implementations(self) -> Sequence[Implementation]:
        return ("sliding_window", self._plan_across), ("general", self._plan_general)

    @property
    def _is_plain(self) -> bool:
        return (
            _PLAIN_K[0] <= self.k <= _PLAIN_K[1]
            and _PLAIN_ALPHA[0] <= self.alpha <= _PLAIN_ALPHA[1]
            and abs(self.beta) <= _PLAIN_BETA
        )

    @property
    def _response(self) -> Call:
        constants = {
            "BEFORE": self.before,
            "AFTER": self.after,
            "THREE_QUARTERS": self.beta == 0.75,
        }
        limit = _PLAIN_OMEGA / max(self.alpha, _PLAIN_OMEGA / _PLAIN_SQUARES)
        limit = limit if self._is_plain else -math.inf
        mantissa, exponent = math.frexp(self.alpha)
        power_of_minus_one = (-1.0) ** self.beta if self.beta.is_integer() else math.nan
        fields = (self.k, self.alpha, self.beta, -2 * self.alpha * self.beta, limit)
        return Call(constants, (*fields, mantissa, float(exponent), power_of_minus_one))

    def _operands(self, builder: Builder) -> tuple[Operand, Operand, Operand | None]:
        dst = builder.optional("dst") or builder.operand("diff_src")
        return dst, moves.source_like(builder, "src", self.data), builder.optional("diff_dst")

    def _plan_across(self, builder: Builder) -> None:
        if not self._is_plain:
            raise Unsuitable("with this k, alpha and beta a step could leave float32's range")
        reach = max(self.before, self.after)
        normalize_across(builder, *self._operands(builder), self.axes, reach, self._response)

    def _plan_general(self, builder: Builder) -> None:
        dst, src, diff_dst = self._operands(builder)
        if diff_dst is None:
            self._launch_pass(builder, _FORWARD_PASS, [dst, src])
        else:
            parts = moves.slices(builder, 0, [dst, src, diff_dst], self.data)
            exponents = (spare for _, spare in moves.slices(builder, 0, [dst], self.data))
            for part, spare in zip(parts, exponents, strict=True):
                tensors = [*part, spare]
                self._launch_pass(builder, _TERMS_PASS, tensors)
                self._launch_pass(builder, _GRADIENT_PASS, tensors)
        moves.zero_padding(builder, dst)

    def _launch_pass(self, builder: Builder, which: int, tensors: Sequence[Operand]) -> None:
        """`tensors` are dst and src, and going backward diff_dst and the terms' two parts."""
        dst, src, diff_dst, mantissas, exponents = (*tensors, None, None, None)[:5]
        dims = walk(tensors[0], split=CHANNEL_AXIS not in self.axes)
        windows = [
            (size_of(dims[n + 1 :]), dim.extent)
            for n, dim in enumerate(dims)
            if dim.axis in self.axes
        ]
        lanes = math.gcd(builder.full_lanes(*tensors), *(pitch for pitch, _ in windows))
        sweep = Map(builder, tensors, dims=dims, lanes=lanes, rows_in_flight=1)
        data_form, fields = sweep.bind(tensors[0])
        terms_form, terms_view = sweep.bind(tensors[-1])
        fields += terms_view
        for pitch, extent in [(1, 1)] * (_WINDOW_AXES - len(windows)) + windows:
            fields += (*axis_fields(pitch), *axis_fields(extent))
        constants = {"DATA": data_form, "TERMS": terms_form, "PASS": which}
        pointers = tuple(map(pointer, (dst, mantissas, exponents, src, diff_dst)))
        call = Call(constants, fields, pointers)
        sweep.launch("lrn_general", call + self._response, sum(t.nbytes for t in tensors))


class LRNForward(Primitive):
    """``dst = src * (k + alpha * mean(src ** 2 over a window)) ** -beta``.

    The window has `local_size` positions along the channels (``across_channels``) or along each
    spatial axis (``within_channel``), and counts as full at the borders too. For an even size,
    `convention` picks whose window to use: ``onednn``, ``torch`` or ``onnx``. The backward pass
    needs no workspace, so `training` changes nothing.
    """

    def __init__(
        self,
        engine: Engine,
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
        self._layer = _Layer(
            data=writable_like(src),
            axes=axes,
            before=min((size - (convention != "torch")) // 2, longest),
            after=min((size - (convention != "onnx")) // 2, longest),
            alpha=checks.real("alpha", alpha) / size ** len(axes),
            beta=checks.real("beta", beta),
            k=checks.real("k", k),
        )
        checks.real("2 * alpha * beta", 2 * self._layer.alpha * self._layer.beta)
        self._set_up(engine, {"src": src}, {"dst": self._layer.data})

    def _implementations(self) -> Sequence[Implementation]:
        return self._layer.implementations()


class LRNBackward(Primitive):
    """The gradient of an `LRNForward`, from `src` and `diff_dst`."""

    def __init__(self, forward: LRNForward) -> None:
        self._layer = layer = check_forward(forward, LRNForward)._layer
        inputs = {"src": forward._src, "diff_dst": layer.data}
        self._set_up(forward.engine, inputs, {"diff_src": layer.data})

    def _implementations(self) -> Sequence[Implementation]:
        return self._layer.implementations()
