"""Margins around a tensor."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import dtypes
from .._base import checks
from .._kernels.target import Target
from .._planning.indexing.pad import Padding
from ..engine import Engine
from ..memory_desc import MemoryDesc
from .base import Primitive, check_strided, strided_result

_MODES = ("constant", "reflect", "edge", "wrap")


class Pad(Primitive):
    """``dst = np.pad(src, padding, mode)``, where `padding` has a pair (before, after) per axis.

    `mode` is ``constant``, which fills the margins with `value`, ``reflect``, ``edge`` or ``wrap``.
    """

    def __init__(
        self,
        engine: Engine | Target,
        src: MemoryDesc,
        padding: Sequence[Sequence[int]],
        mode: str = "constant",
        *,
        value: float = 0,
        dst: MemoryDesc | None = None,
    ) -> None:
        check_strided("src", src)
        checks.choice("mode", mode, _MODES)
        given = checks.sequence("padding", padding, "pairs")
        if len(given) != src.ndim:
            raise ValueError(f"padding must have one pair per axis: {src.ndim}; got {len(given)}")
        pairs = [checks.integers(f"padding[{n}]", pair, low=0) for n, pair in enumerate(given)]
        for axis, pair in enumerate(pairs):
            if len(pair) != 2:
                raise ValueError(f"padding[{axis}] must be a pair; got {checks.shown(pair)}")
            if mode != "constant" and any(pair) and not src.shape[axis]:
                raise ValueError(
                    f"mode {mode!r} needs values to repeat, but src of shape {src.shape} is empty "
                    f"along axis {axis}"
                )
        shape = tuple(extent + sum(pair) for extent, pair in zip(src.shape, pairs, strict=True))
        result = strided_result(src, shape, dst, None, (dtypes.name(src.dtype),))
        margins = Padding([before for before, _ in pairs], mode, _bytes_of(value, src.dtype))
        self._set_up(engine, margins.forward(), {"src": src}, {"dst": result})


def _bytes_of(value: Any, dtype: dtypes.DType) -> bytes:
    """`value` as one element. A float type rounds it, and any other must hold it exactly."""
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, numbers.Real):
        raise TypeError(f"value must be a number; got {checks.shown(value)}")
    number: Any = int(value) if isinstance(value, bool) else value
    if dtypes.name(dtype) in dtypes.FLOAT_NAMES:
        number = math.nan if number != number else checks.real("value", number, finite=False)
        with np.errstate(over="ignore"):
            return np.array(number).astype(dtype).tobytes()
    low, high = (0, 1) if dtype == dtypes.BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not low <= number <= high or number != int(number):
        raise ValueError(f"value must be one that {dtype} holds; got {checks.shown(value)}")
    return np.array(int(number), dtype).tobytes()
