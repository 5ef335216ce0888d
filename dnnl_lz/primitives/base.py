"""Primitive: what all primitives share, and the checks of their tensor arguments."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar

import numpy.typing as npt

from .. import dtypes
from .._base import checks
from .._kernels.plan import Argument, Plan
from .._planning.core.builder import Builder, Unsuitable
from .._runtime.runner import Runner
from ..engine import Engine
from ..memory_desc import MAX_RANK, MemoryDesc

Implementation = tuple[str, Callable[[Builder], None]]
_Forward = TypeVar("_Forward", bound="Primitive")


class Primitive(Runner):
    """One operation on tensors of fixed shapes, types and layouts.

    `inputs` and `outputs` name its arguments. ``append(commands, **arguments)`` records it, and
    calling it runs it at once and allocates the outputs that are not given.
    """

    def _set_up(
        self,
        engine: Engine,
        inputs: Mapping[str, MemoryDesc | tuple[MemoryDesc, ...] | None],
        outputs: Mapping[str, MemoryDesc | None],
        in_place: Collection[tuple[str, str]] = (),
        accumulated: Collection[str] = (),
    ) -> None:
        """Plans the primitive. Arguments given as None are left out."""
        present_inputs = {name: desc for name, desc in inputs.items() if desc is not None}
        present_outputs = {name: desc for name, desc in outputs.items() if desc is not None}
        pairs = [(o, i) for o, i in in_place if o in present_outputs and i in present_inputs]
        Runner.__init__(
            self, check_engine(engine), present_inputs, present_outputs, pairs, accumulated
        )

    def _implementations(self) -> Sequence[Implementation]:
        """The ways to plan, fastest first. All but the last may raise Unsuitable."""
        raise NotImplementedError

    def _plan(self, aligned: bool) -> Plan:
        target = self.engine.target
        descs: dict[Argument, MemoryDesc] = {}
        for name, value in {**self.inputs, **self.outputs}.items():
            if isinstance(value, MemoryDesc):
                descs[Argument(name)] = value
            else:
                descs.update({Argument(name, index): desc for index, desc in enumerate(value)})
        if not any(desc.size for desc in self.outputs.values()):
            return Plan(f"{target.schedule}:empty", ())

        passed_over = []
        for name, implementation in self._implementations():
            builder = Builder(target, descs, aligned=aligned)
            try:
                implementation(builder)
            except Unsuitable as reason:
                passed_over.append((f"{target.schedule}:{name}", str(reason)))
            else:
                launches = tuple(builder.launches)
                name = f"{target.schedule}:{name}"
                return Plan(name, launches, builder.scratch_bytes, tuple(passed_over))
        raise AssertionError(f"the general implementation refused: {passed_over}")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.implementation} {dict(self.inputs)}>"


def check_engine(engine: Any) -> Engine:
    """`engine`, if it is one."""
    if not isinstance(engine, Engine):
        raise TypeError(f"engine must be an Engine; got {checks.shown(engine)}")
    return engine


def check_desc(
    name: str,
    desc: Any,
    types: Collection[str] = dtypes.NAMES,
    ranks: tuple[int, int] = (0, MAX_RANK),
) -> MemoryDesc:
    """`desc`, if it is a descriptor with one of `types` and a rank within `ranks`."""
    if not isinstance(desc, MemoryDesc):
        raise TypeError(
            f"{name} must be a MemoryDesc, such as memory.desc; got {checks.shown(desc)}"
        )
    if dtypes.name(desc.dtype) not in types:
        raise TypeError(f"{name} must have type {', '.join(types)}; got {desc.dtype}")
    if not ranks[0] <= desc.ndim <= ranks[1]:
        raise ValueError(
            f"{name} must have rank {ranks[0]} to {ranks[1]}; got rank {desc.ndim}, "
            f"shape {desc.shape}"
        )
    return desc


def check_srcs(srcs: Any, ranks: tuple[int, int] = (0, MAX_RANK)) -> tuple[MemoryDesc, ...]:
    """`srcs`, if it holds one descriptor or more."""
    given = checks.sequence("srcs", srcs, "MemoryDesc")
    descs = tuple(check_desc(f"srcs[{n}]", desc, ranks=ranks) for n, desc in enumerate(given))
    if not descs:
        raise ValueError("srcs must hold at least one MemoryDesc; got none")
    return descs


def like_srcs(
    srcs: Sequence[MemoryDesc], shape: tuple[int, ...], dtype: dtypes.DType
) -> MemoryDesc:
    """A tensor that is laid out as the first blocked source, or else as the first."""
    model = next((desc for desc in srcs if desc.block > 1), srcs[0])
    return model._like(shape, dtype)


def check_dst(dst: Any, shape: tuple[int, ...]) -> MemoryDesc:
    """`dst`, if it can take a result of `shape`."""
    desc = check_desc("dst", dst)
    if desc.shape != shape:
        raise ValueError(f"dst must have shape {shape}; got {desc.shape}")
    if desc._may_overlap():
        raise ValueError(f"dst must not overlap itself; got strides {desc.strides}")
    return desc


def result_desc(
    src: MemoryDesc, shape: tuple[int, ...], dst: Any, dst_dtype: npt.DTypeLike | None
) -> MemoryDesc:
    """What the options `dst` and `dst_dtype` ask for: by default, dense and laid out like `src`."""
    if dst is None:
        return src._like(
            shape, None if dst_dtype is None else dtypes.as_dtype(dst_dtype, "dst_dtype")
        )
    if dst_dtype is not None:
        given = f"{checks.shown(dst)} and {checks.shown(dst_dtype)}"
        raise ValueError(f"give dst or dst_dtype, not both; got {given}")
    return check_dst(dst, shape)


def writable_like(src: MemoryDesc) -> MemoryDesc:
    """`src` itself, or its dense form if it repeats elements."""
    return src._like() if src._may_overlap() else src


def retyped(desc: MemoryDesc, dtype: dtypes.DType) -> MemoryDesc:
    """A tensor of `dtype` with each element at the same offset as in `desc`."""
    if desc.is_dense:
        return desc._like(dtype=dtype)
    return MemoryDesc(desc.shape, dtype, strides=desc.strides)


def float_dtype(name: str, value: npt.DTypeLike) -> dtypes.DType:
    """The floating-point type that the option `name` asks for."""
    dtype = dtypes.as_dtype(value, name)
    if dtypes.name(dtype) not in dtypes.FLOAT_NAMES:
        raise TypeError(f"{name} must be one of {', '.join(dtypes.FLOAT_NAMES)}; got {dtype}")
    return dtype


def float_like(desc: MemoryDesc, dst_dtype: npt.DTypeLike | None) -> MemoryDesc:
    """`desc`, or a tensor of the floating-point type `dst_dtype` that lies as it does."""
    return desc if dst_dtype is None else retyped(desc, float_dtype("dst_dtype", dst_dtype))


def check_forward(forward: Any, kind: type[_Forward]) -> _Forward:
    """`forward`, if a backward pass can be built from it."""
    if not isinstance(forward, kind):
        raise TypeError(f"forward must be a {kind.__name__}; got {checks.shown(forward)}")
    return forward


def require_training(training: bool) -> None:
    """Refuses the backward pass of a forward that keeps nothing for one."""
    if not training:
        raise ValueError("forward must be made with training=True to have a backward pass")
