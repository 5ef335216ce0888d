"""Values to the bytes of a kernel's struct, by the names of its members."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping
from typing import Any

# A scalar is its `struct` code, an array is [element, count], and a struct is
# {"size": bytes, "members": [[name, offset, layout], ...]}.
Layout = Any
# Appends the scalars of a value to a list.
_Flatten = Callable[[Any, list[Any]], None]

# Each float travels as the integer of its bits.
_FLOATS = {"e": "H", "f": "I", "d": "Q"}


class _Mismatch(Exception):
    """A value does not suit its layout. `path` grows on the way out, innermost first."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.path: list[str] = []


class Packer:
    """Packs values of the type `name`."""

    def __init__(self, name: str, layout: Layout) -> None:
        self._name = name
        codes, self._flatten = _compile(layout)
        self._struct = struct.Struct(f"<{codes}")

    def __call__(self, value: object) -> bytes:
        """The bytes of `value`."""
        scalars: list[Any] = []
        try:
            self._flatten(value, scalars)
        except _Mismatch as error:
            raise ValueError(f"{self._name}{''.join(reversed(error.path))} {error}") from None
        return self._struct.pack(*scalars)


def size_of(layout: Layout) -> int:
    """The bytes of a type."""
    if isinstance(layout, str):
        return struct.calcsize(f"<{layout}")
    return size_of(layout[0]) * int(layout[1]) if isinstance(layout, list) else int(layout["size"])


def _compile(layout: Layout) -> tuple[str, _Flatten]:
    if isinstance(layout, str):
        return _float(layout) if layout in _FLOATS else _integer(layout)
    return _array(*layout) if isinstance(layout, list) else _struct(layout)


def _zeros(codes: str) -> list[int]:
    return [0] * (len(codes) - codes.count("x"))


def _integer(code: str) -> tuple[str, _Flatten]:
    mask = (1 << 8 * size_of(code)) - 1

    def flatten(value: Any, scalars: list[Any]) -> None:
        try:
            scalars.append(0 if value is None else value.__index__() & mask)
        except (AttributeError, TypeError):
            raise _Mismatch(f"must be an integer; got {value!r}") from None

    return code.upper(), flatten


def _float(code: str) -> tuple[str, _Flatten]:
    # Native packing rounds what is too large to infinity, where the standard one raises.
    pack = struct.Struct(code).pack

    def flatten(value: Any, scalars: list[Any]) -> None:
        try:
            scalars.append(0 if value is None else int.from_bytes(pack(value), "little"))
        except struct.error:
            raise _Mismatch(f"must be a number; got {value!r}") from None

    return _FLOATS[code], flatten


def _array(element: Layout, count: int) -> tuple[str, _Flatten]:
    codes, flatten_item = _compile(element)
    zeros = _zeros(codes)

    def flatten(value: Any, scalars: list[Any]) -> None:
        items = () if value is None else value
        if not hasattr(items, "__len__") or isinstance(items, dict):
            raise _Mismatch(f"must be a sequence; got {value!r}")
        if len(items) > count:
            raise _Mismatch(f"has {len(items)} items; the limit is {count}")
        for n, item in enumerate(items):
            try:
                flatten_item(item, scalars)
            except _Mismatch as error:
                error.path.append(f"[{n}]")
                raise
        scalars += zeros * (count - len(items))

    return codes * count, flatten


def _struct(layout: Layout) -> tuple[str, _Flatten]:
    codes, end, members = "", 0, {}
    for name, offset, member in layout["members"]:
        member_codes, members[name] = _compile(member)
        codes += "x" * (offset - end) + member_codes
        end = offset + size_of(member)
    codes += "x" * (layout["size"] - end)
    zeros, names = _zeros(codes), members.keys()

    def flatten(value: Any, scalars: list[Any]) -> None:
        if value is None:
            scalars += zeros
            return
        if type(value) is not dict and not isinstance(value, Mapping):
            raise _Mismatch(f"must be a mapping of {', '.join(names)}; got {value!r}")
        if value.keys() != names:
            problems = [f"lacks the member {name!r}" for name in names if name not in value]
            problems += [f"has no member {name!r}" for name in value if name not in names]
            raise _Mismatch(" and ".join(problems))
        for name, flatten_member in members.items():
            try:
                flatten_member(value[name], scalars)
            except _Mismatch as error:
                error.path.append(f".{name}")
                raise

    return codes, flatten
