"""Checks of plain arguments. Each error names the argument, what it got and what it needs."""

from __future__ import annotations

import math
import numbers
import operator
import reprlib
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

INT32_MAX = 2**31 - 1
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_MOST_ITEMS = 12
_MOST_CHARACTERS = 200


class _Abridger(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel = 3
        self.maxtuple = self.maxlist = _MOST_ITEMS
        self.maxstring = self.maxother = _MOST_CHARACTERS

    def repr_int(self, x: int, level: int) -> str:
        # Python refuses to spell an integer of thousands of digits.
        return repr(x) if x.bit_length() <= 128 else f"an integer of {x.bit_length()} bits"

    def repr_instance(self, x: Any, level: int) -> str:
        shape = getattr(x, "shape", None)
        # To print even one value of a Memory, the host would wait for the device.
        is_abridged = isinstance(shape, tuple) and (shape or hasattr(x, "desc"))
        if hasattr(type(x), "__array__") and is_abridged:
            return f"{type(x).__name__} of shape {tuple(x.shape)}"
        return super().repr_instance(x, level)


def shown(value: Any) -> str:
    """`value` for an error message: an array by its shape, and anything long cut short."""
    text = _Abridger().repr(value)
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}..."


def integer(name: str, value: Any, low: int | None = None, high: int | None = None) -> int:
    """`value` as an int within the inclusive bounds."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer; got {shown(value)}")
    result = operator.index(value)
    if low is not None and result < low:
        raise ValueError(f"{name} must be at least {low}; got {shown(result)}")
    if high is not None and result > high:
        raise ValueError(f"{name} must be at most {high}; got {shown(result)}")
    return result


def is_sequence(value: Any) -> bool:
    """Whether `value` holds items, as a list or an array does and text or a scalar does not."""
    is_scalar = isinstance(value, str | bytes) or getattr(value, "ndim", None) == 0
    # A Memory yields views of itself, which are never what a list of options should hold.
    return isinstance(value, Iterable) and not is_scalar and not hasattr(value, "desc")


def sequence(name: str, value: Any, of: str) -> tuple[Any, ...]:
    """The items of `value`, which should hold `of`."""
    if not is_sequence(value):
        raise TypeError(f"{name} must be a sequence of {of}; got {shown(value)}")
    return tuple(value)


def integers(
    name: str, value: Any, low: int | None = None, high: int | None = None
) -> tuple[int, ...]:
    """`value` as a tuple of ints within the inclusive bounds."""
    items = sequence(name, value, "integers")
    return tuple(integer(f"{name}[{i}]", item, low, high) for i, item in enumerate(items))


def real(name: str, value: Any, low: float | None = None, *, finite: bool = True) -> float:
    """`value` as a float that float32 can hold, or else an infinity if `finite` is off."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number; got {shown(value)}")
    magnitude: Any = abs(value)
    if magnitude > _FLOAT32_MAX and (finite or magnitude != math.inf):
        raise ValueError(f"{name} must be finite in float32; got {shown(value)}")
    result = float(value)
    if math.isnan(result):
        raise ValueError(f"{name} must be a number; got nan")
    if low is not None and result < low:
        raise ValueError(f"{name} must be at least {low:g}; got {shown(value)}")
    return result


def flag(name: str, value: Any) -> bool:
    """`value` as a bool. Other truthy things are more often a slip than a choice."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False; got {shown(value)}")
    return bool(value)


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    """`value` if it is one of `choices`."""
    if isinstance(value, str) and value in choices:
        return value
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{name} must be one of {', '.join(map(repr, choices))}; got {shown(value)}")
