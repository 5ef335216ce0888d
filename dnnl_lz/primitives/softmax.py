"""Softmax and log-softmax, forward and backward."""

from __future__ import annotations

from collections.abc import Sequence

import numpy.typing as npt

from .. import dtypes
from .._base import checks
from .._layouts import CHANNEL_AXIS
from .._planning.core.builder import Builder, Call
from .._planning.core.range import has_wide_range
from .._planning.core.space import Operand, walk, with_padding
from .._planning.loops.rows import rewrite_rows
from .._planning.loops.rows_problem import RowProblem
from .._planning.movement import moves
from ..engine import Engine
from ..memory_desc import MAX_RANK, MemoryDesc
from .base import Implementation, Primitive, check_desc, check_forward, float_like, writable_like


class SoftmaxForward(Primitive):
    """``dst = exp(src) / sum(exp(src))`` along `axis`, or with `log` its logarithm.

    A value of -inf is masked out. `dst` may be `src`.
    """

    def __init__(
        self,
        engine: Engine,
        src: MemoryDesc,
        *,
        axis: int = -1,
        log: bool = False,
        dst_dtype: npt.DTypeLike | None = None,
    ) -> None:
        src = check_desc("src", src, dtypes.FLOAT_NAMES, (1, MAX_RANK))
        self._axis = checks.integer("axis", axis, -src.ndim, src.ndim - 1) % src.ndim
        self._log = checks.flag("log", log)
        self._data = writable_like(src)
        self._dst = float_like(self._data, dst_dtype)
        self._set_up(engine, {"src": src}, {"dst": self._dst}, [("dst", "src")])

    def _implementations(self) -> Sequence[Implementation]:
        return (("rows", self._plan_rows),)

    def _plan_rows(self, builder: Builder) -> None:
        tensors = builder.operand("dst"), moves.source_like(builder, "src", self._data)
        _plan_pass(builder, "softmax", tensors, self._axis, log=self._log, fields=2)


class SoftmaxBackward(Primitive):
    """The gradient of a `SoftmaxForward`, from its `dst`. `diff_src` may be `diff_dst`."""

    def __init__(self, forward: SoftmaxForward) -> None:
        forward = check_forward(forward, SoftmaxForward)
        self._axis, self._log = forward._axis, forward._log
        inputs = {"dst": forward._dst, "diff_dst": forward._dst}
        outputs = {"diff_src": forward._data}
        self._set_up(forward.engine, inputs, outputs, [("diff_src", "diff_dst")])

    def _implementations(self) -> Sequence[Implementation]:
        return (("rows", self._plan_rows),)

    def _plan_rows(self, builder: Builder) -> None:
        tensors = [builder.operand(name) for name in ("diff_src", "dst", "diff_dst")]
        _plan_pass(builder, "softmax_backward", tensors, self._axis, log=self._log, fields=1)


def _plan_pass(
    builder: Builder, kernel: str, tensors: Sequence[Operand], axis: int, *, log: bool, fields: int
) -> None:
    """`tensors` are the output and the inputs."""
    dst, *sources = tensors if axis == CHANNEL_AXIS else with_padding(tensors)
    dims = walk(dst)
    kept = dst.view([dim for dim in dims if dim.axis != axis])
    reduced = dst.view([dim for dim in dims if dim.axis == axis])
    # Only a gradient sums terms that can be large.
    problem = RowProblem(dst, sources, kept, reduced, fields, rescales=has_wide_range(*sources[1:]))
    rewrite_rows(builder, kernel, problem, lambda _: Call({"TAKES_LOG": log}))
    moves.zero_padding(builder, tensors[0])
