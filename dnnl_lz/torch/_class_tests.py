"""Finding the modules whose exact class a `forward` may test, which must therefore keep it."""

from __future__ import annotations

import contextlib
import dis
import functools
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from torch import nn

from ._program import nested_code

# Code in these packages asks for a class only to name it.
_TRUSTED = ("torch", "dnnl_lz")


def pinned_modules(model: nn.Module) -> set[nn.Module]:
    """Those whose class is mentioned by the `forward` of a module above that asks for classes."""
    pinned: set[nn.Module] = set()
    for module in model.modules():
        if asks_for_classes(module):
            classes = [value for value in _mentioned(module) if issubclass(type(value), type)]
            pinned.update(own for own in module.modules() if type(own) in classes)
    return pinned


def asks_for_classes(module: nn.Module) -> bool:
    """Whether the `forward` of `module`, or a helper of it, uses `type` or `__class__`."""
    return any(_is_users(value) and _asks(value.__code__) for value in _mentioned(module))


def _is_users(value: Any) -> bool:
    if type(value) is not FunctionType:
        return False
    return value.__globals__.get("__name__", "").partition(".")[0] not in _TRUSTED


@functools.lru_cache(1024)
def _asks(code: CodeType) -> bool:
    return any(
        (step.opname, step.argval) in (("LOAD_GLOBAL", "type"), ("LOAD_ATTR", "__class__"))
        for own in (code, *nested_code(code))
        for step in dis.get_instructions(own)
    )


def _mentioned(module: nn.Module) -> list[Any]:
    """What the names in `forward`, and in the functions that those lead to, may stand for."""
    scopes = [vars(own) for own in (module, *type(module).__mro__)]
    found: dict[int, Any] = {}
    waiting = [scope.get("forward") for scope in scopes]
    while waiting:
        value = waiting.pop()
        if id(value) not in found:
            found[id(value)] = value
            waiting += _leads(value, scopes)
    return list(found.values())


def _leads(value: Any, scopes: list[Any]) -> Iterator[Any]:
    kind = type(value)
    if kind in (tuple, list, set, frozenset, dict):
        yield from (item for item in value if issubclass(type(item), type))
    elif kind in (staticmethod, classmethod):
        yield value.__func__
    elif kind is property:
        yield value.fget
    elif _is_users(value):
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # It may be empty.
                yield cell.cell_contents
        for code in (value.__code__, *nested_code(value.__code__)):
            for scope in (*scopes, value.__globals__, vars(nn)):
                yield from (scope.get(name) for name in code.co_names)
