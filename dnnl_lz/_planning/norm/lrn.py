"""Plans of local response normalization."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ..._layouts import CHANNEL_AXIS
from ...memory_desc import MemoryDesc
from ..core.builder import Builder, NotMeant, Unsuitable
from ..core.contracts import Call, limit
from ..core.planner import Implementations
from ..core.space import Operand, axes_of, size_of, walk
from ..loops.map import Map
from ..movement import moves
from .lrn_across import normalize_across
from .lrn_gpu import normalize_planes

_WINDOW_AXES = limit("lrn_general", "WINDOW_AXES")
# Within these bounds, every step of spirv/common/lrn.h stays well inside float32's range.
_PLAIN_K = 2.0**-20, 2.0**20
_PLAIN_ALPHA = 2.0**-60, 2.0**10
_PLAIN_BETA = 2.0
_PLAIN_OMEGA = 2.0**30
_PLAIN_SQUARES = 2.0**40


@dataclass(frozen=True)
class LRN:
    """What both passes know. All tensors lie as `data` does, and `alpha` is per element."""

    data: MemoryDesc
    axes: tuple[int, ...]
    before: int
    after: int
    alpha: float
    beta: float
    k: float

    def either_pass(self) -> Implementations:
        """The ways to plan the forward pass or, given a diff_dst, its gradient."""
        return (
            ("planes", self._planes),
            ("sliding_window", self._across),
            ("general", self._general),
        )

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
        most_squares = _PLAIN_OMEGA / max(self.alpha, _PLAIN_OMEGA / _PLAIN_SQUARES)
        mantissa, exponent = math.frexp(self.alpha)
        response = {
            "k": self.k,
            "alpha": self.alpha,
            "beta": self.beta,
            "slope": -2 * self.alpha * self.beta,
            "limit": most_squares if self._is_plain else -math.inf,
            "alpha_mantissa": mantissa,
            "alpha_exponent": exponent,
            "power_of_minus_one": (-1.0) ** self.beta if self.beta.is_integer() else math.nan,
        }
        return Call(constants, {"response": response})

    def _operands(self, builder: Builder) -> tuple[Operand, Operand, Operand | None]:
        dst = builder.optional("dst") or builder.operand("diff_src")
        return dst, moves.source_like(builder, "src", self.data), builder.optional("diff_dst")

    def _planes(self, builder: Builder) -> None:
        if not self._is_plain or self.axes != (CHANNEL_AXIS,):
            raise NotMeant("it is for usual windows across channels")
        tensors = [tensor for tensor in self._operands(builder) if tensor]
        normalize_planes(builder, tensors, max(self.before, self.after), self._response)

    def _across(self, builder: Builder) -> None:
        if not self._is_plain:
            raise Unsuitable("with this k, alpha and beta a step could leave float32's range")
        reach = max(self.before, self.after)
        normalize_across(builder, *self._operands(builder), self.axes, reach, self._response)

    def _general(self, builder: Builder) -> None:
        dst, src, diff_dst = self._operands(builder)
        if diff_dst is None:
            self._launch_pass(builder, "FORWARD_PASS", [dst, src])
        else:
            parts = moves.slices(builder, 0, [dst, src, diff_dst], self.data)
            exponents = (spare for _, spare in moves.slices(builder, 0, [dst], self.data))
            for part, spare in zip(parts, exponents, strict=True):
                tensors = [*part, spare]
                self._launch_pass(builder, "TERMS_PASS", tensors)
                self._launch_pass(builder, "GRADIENT_PASS", tensors)
        moves.zero_padding(builder, dst)

    def _launch_pass(self, builder: Builder, which: str, tensors: Sequence[Operand]) -> None:
        """`tensors` are dst and src, and going backward diff_dst and the terms' two parts."""
        names = "dst", "src", "diff_dst", "mantissas", "exponents"
        dims = walk(tensors[0], split=CHANNEL_AXIS not in self.axes)
        windows = [
            (size_of(dims[n + 1 :]), dim.extent)
            for n, dim in enumerate(dims)
            if dim.axis in self.axes
        ]
        lanes = math.gcd(builder.full_lanes(*tensors), *(pitch for pitch, _ in windows))
        sweep = Map(builder, "lrn_general", tensors, dims=dims, lanes=lanes)
        (data_traits, data), (terms_traits, terms) = sweep.bind(tensors[0]), sweep.bind(tensors[-1])
        windows = [(1, 1)] * (_WINDOW_AXES - len(windows)) + windows
        window = [axes_of(pitch=pitch, axis=extent) for pitch, extent in windows]
        call = Call(
            {"DATA": data_traits, "TERMS": terms_traits, "PASS": which},
            {"data": data, "terms": terms, "window": window},
            dict(zip(names, tensors, strict=False)),
        )
        sweep.launch(call + self._response, sum(tensor.nbytes for tensor in tensors))
