"""What a device command is, apart from when it ran: the part that its records share."""

from __future__ import annotations

import functools
import weakref
from dataclasses import dataclass, replace
from typing import NamedTuple

from .. import dtypes, ze
from .._runtime import echoes
from .._runtime.notes import Origin, Tensors
from ..memory_desc import MemoryDesc
from ..ze._notes import Work
from ..ze.properties import Triple

_REMEMBERED = 4096
_UNALIGNED = ("aligned", "an argument does not start on a multiple of 16 bytes")
# Types that a device multiplies as fast as another share its roof.
_MULTIPLIED_AS = {"u8": "s8", "e5m2": "e4m3"}


class Tensor(NamedTuple):
    """An argument of a primitive. `dtype` is oneDNN's name of its type, such as "bf16"."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    layout: str

    def __str__(self) -> str:
        return f"{self.name}:{self.dtype}:{self.layout}:{dimensions(self.shape)}"

    @classmethod
    def parse(cls, text: str) -> Tensor:
        """The reverse of `str`."""
        name, dtype, layout, sizes = text.split(":")
        shape = () if sizes == "scalar" else tuple(map(int, sizes.split("x")))
        return cls(name, shape, dtype, layout)


@dataclass(frozen=True, kw_only=True)
class Operation:
    """A "kernel", "copy" or "fill". `nbytes` counts what it must read and write, if known.

    A primitive's call makes `launches` of them. If it is a matrix primitive, the first has the
    `flops` of all and the others have 0, and they are taken in the type `arithmetic`.
    """

    kind: str
    name: str
    variant: str = ""
    layer: str | None = None
    implementation: str | None = None
    kernel: str | None = None
    inputs: tuple[Tensor, ...] = ()
    outputs: tuple[Tensor, ...] = ()
    nbytes: int | None = None
    flops: int | None = None
    arithmetic: str | None = None
    launches: int = 1
    groups: Triple | None = None
    group_size: Triple | None = None
    passed_over: tuple[tuple[str, str], ...] = ()


class Queue(NamedTuple):
    """A queue or an immediate list."""

    serial: int
    is_immediate: bool
    device: ze.Device


# Weak, since a plan may hold large tables.
_planned: weakref.WeakKeyDictionary[Origin, dict[object, Operation]] = weakref.WeakKeyDictionary()


def describe_launch(
    label: str | Work | tuple[Origin, int] | tuple[Origin, int, str],
    groups: Triple | None,
    group_size: Triple | None,
) -> Operation:
    """The launch of a user's kernel, or one that a plan holds along with its geometry."""
    if isinstance(label, str):
        label = Work(label, None, None)
    if isinstance(label, Work):
        return _describe_kernel(label, groups, group_size)
    origin, position, *layer = label
    known = _planned.setdefault(origin, {})
    if position not in known:
        known[position] = _describe_planned(origin, position)
    if not layer:
        return known[position]
    if label[1:] not in known:
        known[label[1:]] = replace(known[position], layer=layer[0])
    return known[label[1:]]


@functools.lru_cache(_REMEMBERED)
def _describe_kernel(work: Work, groups: Triple | None, group_size: Triple | None) -> Operation:
    return Operation(
        kind="kernel",
        name=work.name,
        nbytes=work.nbytes,
        flops=work.flops or None,
        arithmetic="f32" if work.flops else None,
        groups=groups,
        group_size=group_size,
    )


def _describe_planned(origin: Origin, position: int) -> Operation:
    launch, inputs = origin.plan.launches[position], inputs_of(origin)
    return Operation(
        kind="kernel",
        name=origin.primitive,
        variant=" ".join(origin.variant),
        implementation=origin.plan.implementation,
        kernel=launch.kernel,
        inputs=inputs,
        outputs=tensors_of(origin.outputs),
        nbytes=launch.nbytes,
        flops=(0 if position else origin.flops) if origin.flops else None,
        arithmetic=_arithmetic(inputs[0].dtype, origin.variant) if origin.flops else None,
        launches=len(origin.plan.launches),
        groups=launch.groups,
        group_size=launch.group_size,
        passed_over=(*origin.plan.passed_over, *[_UNALIGNED] * (not origin.aligned)),
    )


def _arithmetic(dtype: str, variant: tuple[str, ...]) -> str:
    allowed = [word.removeprefix("math=") for word in variant if word.startswith("math=")]
    return allowed[0] if allowed and dtype == "f32" else _MULTIPLIED_AS.get(dtype, dtype)


@functools.lru_cache(_REMEMBERED)
def describe_transfer(kind: str, label: str | None, nbytes: int) -> Operation:
    """A copy or a fill."""
    if label == echoes.WRITE_BACK:
        return Operation(kind=kind, name="write", variant=echoes.VARIANT, nbytes=nbytes)
    return Operation(kind=kind, name=kind if label is None else label, nbytes=nbytes)


def inputs_of(origin: Origin) -> tuple[Tensor, ...]:
    """A primitive's inputs. Packed weights have the shape and type in which they were described."""
    tensors, weights = tensors_of(origin.inputs), origin.unpacked_weights
    if weights is None:
        return tensors
    packed = _tensor("weights", weights)._replace(layout="packed")
    return tuple(packed if tensor.name == "weights" else tensor for tensor in tensors)


def tensors_of(arguments: Tensors) -> tuple[Tensor, ...]:
    """A primitive's inputs or outputs, with each item of a list apart."""
    tensors = []
    for name, value in arguments.items():
        if isinstance(value, MemoryDesc):
            tensors.append(_tensor(name, value))
        else:
            tensors += [_tensor(f"{name}[{index}]", desc) for index, desc in enumerate(value)]
    return tuple(tensors)


def _tensor(name: str, desc: MemoryDesc) -> Tensor:
    layout = desc.layout
    if layout is None:
        layout = f"strides({dimensions(desc.strides)})"
    return Tensor(name, desc.shape, dtypes.short_name(desc.dtype), layout)


def dimensions(sizes: tuple[int, ...]) -> str:
    """Sizes in the form 8x3x224x224."""
    return "x".join(map(str, sizes)) or "scalar"
