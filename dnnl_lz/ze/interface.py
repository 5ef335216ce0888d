"""What a module offers its caller: kernels, their parameters, and specialization constants."""

from __future__ import annotations

import numbers
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from .._base import checks

ParameterKind = Literal["pointer", "local", "int", "float", "bytes", "unsupported"]

_FLOAT_FORMATS = {2: "<e", 4: "<f", 8: "<d"}


@dataclass(frozen=True)
class Parameter:
    """One parameter of a kernel, `size` bytes wide.

    A "pointer" takes a Buffer or a Memory on a multiple of `alignment`, or None; "local" takes a
    LocalMemory; "int" and "float" take numbers; "bytes", a struct or a vector, takes an object
    with exactly that many bytes. Images, samplers and pipes are "unsupported".

    If dnnl_lz compiled the kernel, a pointer says whether it `is_const`, and one to numbers or to
    vectors of them has their type as its `pointee`, such as "float". So has a vector.
    """

    kind: ParameterKind
    size: int
    alignment: int = 1
    pointee: str | None = None
    is_const: bool = False

    def __str__(self) -> str:
        if self.kind in ("int", "float"):
            return f"{self.kind}{8 * self.size}"
        return f"bytes[{self.size}]" if self.kind == "bytes" else self.kind


@dataclass(frozen=True)
class Constant:
    """A specialization constant, `size` bytes wide."""

    kind: Literal["int", "float", "bool"]
    size: int


@dataclass(frozen=True)
class Interface:
    """A module's `kernels`, from name to parameters, and its `constants` by id."""

    kernels: Mapping[str, tuple[Parameter, ...]]
    constants: Mapping[int, Constant]


@dataclass(frozen=True)
class LocalMemory:
    """The argument for a `local` pointer: `nbytes` bytes that each work-group shares."""

    nbytes: int

    def __post_init__(self) -> None:
        checks.integer("nbytes", self.nbytes, 1, checks.INT32_MAX)


def pack_integer(name: str, value: Any, size: int) -> bytes:
    """`value` in `size` bytes. Modules do not record signedness, so either range will do."""
    if not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer; got {checks.shown(value)}")
    span = 1 << 8 * size
    number = checks.integer(name, int(value), -span // 2, span - 1)
    return (number % span).to_bytes(size, "little")


def pack_float(name: str, value: Any, size: int) -> bytes:
    """`value` rounded to a float of `size` bytes, whose range it must not leave."""
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number; got {checks.shown(value)}")
    try:
        return struct.pack(_FLOAT_FORMATS[size], float(value))
    except OverflowError:
        raise ValueError(
            f"{name} must be in the range of float{8 * size}; got {checks.shown(value)}"
        ) from None


def pack_constants(interface: Interface, values: Any) -> dict[int, bytes]:
    """Each value in its constant's type, in the zeroed 8-byte slot that drivers expect."""
    if values is None:
        return {}
    if not isinstance(values, Mapping):
        raise TypeError(f"constants must map ids to values; got {checks.shown(values)}")
    packed = {}
    for identifier, value in values.items():
        constant = interface.constants.get(checks.integer("a constant's id", identifier))
        name = f"constants[{identifier}]"
        if constant is None:
            raise ValueError(
                f"{name} is not declared by the module, whose ids are {sorted(interface.constants)}"
            )
        if constant.kind == "bool":
            data = bytes([checks.flag(name, value)])
        else:
            pack = pack_float if constant.kind == "float" else pack_integer
            data = pack(name, value, constant.size)
        packed[int(identifier)] = data.ljust(8, b"\0")
    return packed
