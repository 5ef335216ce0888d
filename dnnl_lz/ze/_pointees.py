"""Notes in a compiled kernel of what its pointers point to, which neither format records.

A `half` that is passed by value is noted too, since PTX takes it for two bytes.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from types import MappingProxyType

from .interface import Interface, Parameter

NUMBERS = frozenset(
    ["bool", "half", "float", "double"]
    + [sign + name for sign in ("", "u") for name in ("char", "short", "int", "long")]
)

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
    if parameter.kind != "pointer":
        return parameter
    pointee = name if name in NUMBERS else None
    return dataclasses.replace(parameter, pointee=pointee, is_const=item.startswith(_CONST))
