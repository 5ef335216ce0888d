"""Primitive: what all primitives share, and the checks of their tensor arguments."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial, wraps
from typing import Any, TypeVar

import numpy.typing as npt

from .. import dtypes
from .._base import checks
from .._kernels.target import Target
from .._planning.core.planner import Implementations, make_plan
from .._runtime.runner import Runner
from ..engine import Engine
from ..memory_desc import MAX_RANK, MemoryDesc, described

_Forward = TypeVar("_Forward", bound="Primitive")


class Primitive(Runner):
    """One operation on tensors of fixed shapes, types and layouts.

    `inputs` and `outputs` name its arguments. ``append(commands, **arguments)`` records it, and
    calling it runs it at once and allocates the outputs that are not given.

    Given a Target in place of an Engine, a constructor only plans, and `build` does the rest.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A user's subclass may mean something else by such a tuple.
        if "__init__" in vars(cls) and cls.__module__.startswith(f"{__package__}."):
            cls.__init__ = _taking_shapes(cls.__init__)  # type: ignore[method-assign]

    def _set_up(
        self,
        home: Engine | Target,
        implementations: Implementations,
        inputs: Mapping[str, MemoryDesc | tuple[MemoryDesc, ...] | None],
        outputs: Mapping[str, MemoryDesc | None],
        in_place: Collection[tuple[str, str]] = (),
        accumulated: Collection[str] = (),
    ) -> None:
        """Plans the primitive, and builds it on an engine. Arguments that are None are left out."""
        started, target = time.monotonic_ns(), target_of(home)
        present_inputs = {name: desc for name, desc in inputs.items() if desc is not None}
        present_outputs = {name: desc for name, desc in outputs.items() if desc is not None}
        pairs = [(o, i) for o, i in in_place if o in present_outputs and i in present_inputs]
        planner = partial(make_plan, target, implementations, present_inputs, present_outputs)
        Runner.__init__(self, planner, present_inputs, present_outputs, pairs, accumulated)
        if isinstance(home, Engine):
            self._build(home, started)

    @property
    def _home(self) -> Engine | Target:
        """What its backward pass is made for."""
        return self.engine or self.plan.target

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.implementation} {dict(self.inputs)}>"


def _taking_shapes(constructor: Any) -> Any:
    """`constructor`, which now takes ``(shape, dtype)`` for a descriptor, in a list too."""

    def convert(value: Any) -> Any:
        value = described(value)
        if type(value) in (list, tuple) and any(type(item) is tuple for item in value):
            return type(value)(map(described, value))
        return value

    @wraps(constructor)
    def construct(self: Primitive, *arguments: Any, **options: Any) -> None:
        options = {name: convert(value) for name, value in options.items()}
        constructor(self, *map(convert, arguments), **options)

    return construct


def build(engine: Engine, primitives: Iterable[Primitive]) -> None:
    """Makes `primitives` that were planned for ``engine.target`` ready to run on `engine`.

    Their kernels are compiled side by side, and each only once.
    """
    if not isinstance(engine, Engine):
        raise TypeError(f"engine must be an Engine; got {checks.shown(engine)}")
    waiting: dict[int, Primitive] = {}
    for n, primitive in enumerate(checks.sequence("primitives", primitives, "primitives")):
        if not isinstance(primitive, Primitive):
            raise TypeError(f"primitives[{n}] must be a Primitive; got {checks.shown(primitive)}")
        if primitive.engine not in (None, engine):
            raise ValueError(f"primitives[{n}] belongs to another engine")
        if primitive.engine is None:
            if primitive.plan.target != engine.target:
                raise ValueError(
                    f"primitives[{n}] was planned for {primitive.plan.target}, but the engine has "
                    f"{engine.target}"
                )
            waiting[id(primitive)] = primitive
    engine._stream.check_alive()
    launches = (launch for item in waiting.values() for launch in item.plan.launches)
    engine._modules.build_all(launches, engine.target)
    for primitive in waiting.values():
        primitive._build(engine, time.monotonic_ns())


def target_of(engine: Any) -> Target:
    """What to plan for, if a constructor's first argument is `engine`."""
    if not isinstance(engine, Engine | Target):
        raise TypeError(f"engine must be an Engine, or a Target; got {checks.shown(engine)}")
    return engine if isinstance(engine, Target) else engine.target


def check_desc(
    name: str,
    desc: Any,
    types: Collection[str] = dtypes.NAMES,
    ranks: tuple[int, int] = (0, MAX_RANK),
) -> MemoryDesc:
    """`desc`, if it is a descriptor with one of `types` and a rank within `ranks`."""
    if not isinstance(desc, MemoryDesc):
        raise TypeError(
            f"{name} must be a MemoryDesc, such as memory.desc, or (shape, dtype); "
            f"got {checks.shown(desc)}"
        )
    if dtypes.name(desc.dtype) not in types:
        raise TypeError(f"{name} must have type {', '.join(types)}; got {desc.dtype}")
    if not ranks[0] <= desc.ndim <= ranks[1]:
        raise ValueError(
            f"{name} must have rank {ranks[0]} to {ranks[1]}; got rank {desc.ndim}, "
            f"shape {desc.shape}"
        )
    return desc


def check_unblocked(name: str, desc: MemoryDesc) -> MemoryDesc:
    """`desc`, if strides alone describe it."""
    if desc.block > 1:
        raise ValueError(f"{name} must not have a blocked layout; got {desc.layout!r}")
    return desc


def check_strided(
    name: str,
    desc: Any,
    types: Collection[str] = dtypes.INDEXABLE_NAMES,
    ranks: tuple[int, int] = (0, MAX_RANK),
) -> MemoryDesc:
    """As check_desc, for a primitive that takes int64 and bool but no blocked layout."""
    return check_unblocked(name, check_desc(name, desc, types, ranks))


def check_axis(axis: Any, desc: MemoryDesc) -> int:
    """`axis` of `desc`, counted from the start."""
    return checks.integer("axis", axis, -desc.ndim, desc.ndim - 1) % desc.ndim


def _broadcast_shape(sources: Mapping[str, MemoryDesc]) -> tuple[int, ...]:
    """The shape that `sources` broadcast to, as in NumPy."""
    rank = max(desc.ndim for desc in sources.values())
    for name, desc in sources.items():
        if desc.ndim < rank and desc.block > 1:
            raise ValueError(f"{name} must have rank {rank} to be in {desc.layout!r}")
    shapes = [(1,) * (rank - desc.ndim) + desc.shape for desc in sources.values()]
    extents = [set(along) - {1} for along in zip(*shapes, strict=True)]
    if any(len(along) > 1 for along in extents):
        given = ", ".join(f"{name} {desc.shape}" for name, desc in sources.items())
        raise ValueError(
            f"the shapes {given} do not broadcast: counting from the last axis, they need the same "
            "extent or 1 along each"
        )
    return tuple(min(along, default=1) for along in extents)


def broadcast_model(sources: Mapping[str, MemoryDesc]) -> MemoryDesc:
    """A result of their broadcast shape, laid out as the first source with that shape or rank."""
    shape = _broadcast_shape(sources)
    model = max(sources.values(), key=lambda desc: (desc.shape == shape, desc.ndim))
    return model._like(shape)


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


def check_dst(
    dst: Any, shape: tuple[int, ...], types: Collection[str] = dtypes.NAMES
) -> MemoryDesc:
    """`dst`, if it can take a result of `shape`."""
    desc = check_desc("dst", dst, types)
    if desc.shape != shape:
        raise ValueError(f"dst must have shape {shape}; got {desc.shape}")
    if desc._may_overlap():
        raise ValueError(f"dst must not overlap itself; got strides {desc.strides}")
    return desc


def result_desc(
    src: MemoryDesc,
    shape: tuple[int, ...],
    dst: Any,
    dst_dtype: npt.DTypeLike | None,
    types: Sequence[str] = dtypes.NAMES,
) -> MemoryDesc:
    """What the options `dst` and `dst_dtype` ask for: by default, dense and laid out like `src`."""
    if dst is None:
        return src._like(
            shape, None if dst_dtype is None else dtypes.as_dtype(dst_dtype, "dst_dtype", types)
        )
    if dst_dtype is not None:
        given = f"{checks.shown(dst)} and {checks.shown(dst_dtype)}"
        raise ValueError(f"give dst or dst_dtype, not both; got {given}")
    return check_dst(dst, shape, types)


def strided_result(
    src: MemoryDesc,
    shape: tuple[int, ...],
    dst: Any,
    dst_dtype: npt.DTypeLike | None,
    types: Sequence[str] = dtypes.INDEXABLE_NAMES,
) -> MemoryDesc:
    """As result_desc, for a primitive that takes int64 and bool but no blocked layout."""
    return check_unblocked("dst", result_desc(src, shape, dst, dst_dtype, types))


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


def vector_desc(name: str, value: npt.DTypeLike, channels: int, training: bool) -> MemoryDesc:
    """A value for each channel, in the type that the option `name` asks for."""
    desc = MemoryDesc((channels,), float_dtype(name, value))
    if training and desc.dtype != dtypes.F32:
        raise ValueError(f"{name} must be float32 in training; got {desc.dtype}")
    return desc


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


def check_not_empty(algorithm: str, src: MemoryDesc, axes: Collection[int]) -> None:
    """Refuses an extreme of no values."""
    if algorithm in ("max", "min") and any(src.shape[axis] == 0 for axis in axes):
        raise ValueError(
            f"algorithm {algorithm!r} needs at least one value, but src of shape {src.shape} is "
            f"empty along the axes {sorted(axes)}"
        )
