"""Notes in a compiled kernel of what its pointers point to, which neither format records.

The elements of a vector that is passed by value are noted too, and so is a `half`, since PTX takes
it for two bytes.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from .interface import Interface, Parameter, pack_float, pack_integer

_INTEGERS = {"char": "int8", "short": "int16", "int": "int32", "long": "int64"}
# OpenCL C's numbers, and NumPy's names for them.
NUMBERS = {"bool": "bool", "half": "float16", "float": "float32", "double": "float64"} | {
    sign + name: sign + dtype for sign in ("", "u") for name, dtype in _INTEGERS.items()
}

_NOTE = re.compile(rb"dnnl_lz pointers of ([\w$]+):([a-z ,]*)")
_CONST = "const "


def note(kernel: str, pointees: Sequence[str], are_const: Sequence[bool]) -> bytes:
    """The line for a kernel, given the name of a type and its qualifier for each parameter."""
    items = (
        _CONST * is_const + (name if name in NUMBERS else "")
        for name, is_const in zip(pointees, are_const, strict=True)
    )
    return f"dnnl_lz pointers of {kernel}:{','.join(items)}".encode()


def noted(interface: Interface, code: bytes) -> Interface:
    """`interface` with what the notes in `code` add to it."""
    kernels = dict(interface.kernels)
    for found in _NOTE.finditer(code):
        name, items = found[1].decode(), found[2].decode().split(",")
        if len(kernels.get(name, ())) == len(items):
            kernels[name] = tuple(map(_described, kernels[name], items))
    return Interface(MappingProxyType(kernels), interface.constants)


def _described(parameter: Parameter, item: str) -> Parameter:
    name = item.removeprefix(_CONST)
    if (parameter.kind, parameter.size, name) == ("bytes", 2, "half"):
        return Parameter("float", 2)
    if parameter.kind not in ("pointer", "bytes"):
        return parameter
    pointee = name if name in NUMBERS else None
    return dataclasses.replace(parameter, pointee=pointee, is_const=item.startswith(_CONST))


def pack_vector(role: str, element: str, nbytes: int, values: Sequence[Any]) -> bytes:
    """The numbers of a vector of `element`, each checked as a scalar is."""
    dtype = np.dtype(NUMBERS[element])
    if len(values) != (lanes := nbytes // dtype.itemsize):
        padding = ", also if it has three" * (lanes == 4)
        raise ValueError(f"{role} takes {lanes} numbers{padding}; got {len(values)}")
    pack = pack_float if dtype.kind == "f" else pack_integer
    return b"".join(pack(f"{role}[{n}]", value, dtype.itemsize) for n, value in enumerate(values))


def check_vector(role: str, element: str, nbytes: int, value: Any) -> None:
    """Refuse numbers of another type for a vector of `element`. Either sign will do."""
    if isinstance(value, bytes | bytearray | memoryview):
        return
    given, wanted = np.asarray(value).dtype, np.dtype(NUMBERS[element])
    if given.kind == "V" and given.type is np.void:
        return
    if given.str.replace("u", "i") != wanted.str.replace("u", "i"):
        raise TypeError(
            f"{role} is a vector of {element}, which takes {nbytes // wanted.itemsize} values of "
            f"{wanted}; got {given}. Convert them, or to mean their bits, pass tobytes()"
        )
