"""A primitive's variant: a few words for the options that its constructor was given.

They come from the constructor's signature, so a new primitive or option needs nothing here.
"""

from __future__ import annotations

import functools
import inspect
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .. import post_ops
from ..memory_desc import MemoryDesc, described

# The tensors show these, or they change a number and not the work.
_UNSAID = frozenset(["dst", "eps", "scale", "scales", "value", "size", "factors", "packed"])
_SAID_BY_VALUE = ("algorithm", "cell")


def variant_of(kind: type, arguments: Sequence[Any], options: Mapping[str, Any]) -> tuple[str, ...]:
    """Such as ``("max", "kernel=3", "+relu")``. Options that have their default are left out."""
    defaults = _defaults(kind)
    given = dict(zip(defaults, arguments, strict=False), **options)
    # What a default of None stands for.
    alpha, beta = post_ops._DEFAULTS.get(str(given.get("algorithm")), (0, 0))
    usual = {"math": "strict", "alpha": alpha, "beta": beta}
    words = [
        word
        for name, default in defaults.items()
        if name in given and given[name] is not default
        for word in _words(name, given[name], usual.get(name) if default is None else default)
    ]
    # One fusion may include another, as that of an add and a ReLU does the ReLU.
    fused = [word for word in words if word.startswith("+")]
    words = [w for w in words if not (w in fused and any(x != w and x.endswith(w) for x in fused))]
    # What is done comes first, then what is fused with it, and the details last.
    first = [given[name] for name in _SAID_BY_VALUE if name in given]
    return tuple(sorted(words, key=lambda word: (word not in first, not word.startswith("+"))))


@functools.cache
def _defaults(kind: Any) -> dict[str, Any]:
    parameters = list(inspect.signature(kind.__init__).parameters.values())[1:]
    return {parameter.name: parameter.default for parameter in parameters}


def _words(name: str, value: Any, default: Any) -> Iterator[str]:
    if name in _UNSAID or name.endswith("dtype") or name.startswith("diff_"):
        return
    if name == "forward":
        yield from getattr(value, "_variant", ())
    elif name == "post_ops":
        if steps := "".join(f"+{_post_op(step)}" for step in value):
            yield steps
    elif _is_tensor(value):
        if default is None:
            yield name
    elif isinstance(value, bool | np.bool_):
        if value != default:
            yield _flag(name) if value else f"no_{name}"
    elif text := _text(value):
        if name in _SAID_BY_VALUE:
            yield text
        elif text != _text(default):
            yield f"{name}={text}"


def _is_tensor(value: Any) -> bool:
    try:
        return isinstance(described(value), MemoryDesc)
    except (TypeError, ValueError):  # A user's subclass means something else by its tuple.
        return False


def _post_op(step: post_ops.PostOp) -> str:
    return "sum" if isinstance(step, post_ops.Sum) else step.algorithm


def _flag(name: str) -> str:
    if name.startswith("fuse_"):
        return name.removeprefix("fuse").replace("_", "+")
    return name.removeprefix("use_")


def _text(value: Any) -> str:
    """A word, a number, or numbers for each axis, once if they are all alike. Else nothing."""
    if _is_tensor(value):
        return ""
    if isinstance(value, str):
        return value
    if isinstance(value, numbers.Real):
        return str(value) if isinstance(value, numbers.Integral) else f"{float(value):g}"
    if not isinstance(value, list | tuple | range | np.ndarray) or getattr(value, "ndim", 1) == 0:
        return ""
    items = [f"({text})" if "," in text else text for text in map(_text, value)]
    return items[0].strip("()") if len(set(items)) == 1 else ",".join(items)
