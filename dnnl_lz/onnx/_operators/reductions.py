"""Operators that combine the values along axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from ... import dtypes
from ..._graph import ir, ops
from ..._graph.ir import Value
from ..._graph.ops.pointwise import is_float
from ..._graph.ops.views import checked_axis
from ...dtypes import BOOL, S64
from .pointwise import widened
from .registry import ALL, FLOATS, Context, Flag, Ints, ints, known, operator
from .shapes import flatten, squeeze

# Reduces along axes, and keeps them.
Reduce = Callable[[Value, Ints], Value]


def _extreme(algorithm: str, x: Value, axes: Ints) -> Value:
    if x.size:
        return ops.reduce(algorithm, x, axes)
    limits: tuple[float, float] = (False, True) if x.dtype == BOOL else (-math.inf, math.inf)
    if x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    shape = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
    return ops.broadcast(ir.constant(limits[algorithm == "min"], x.dtype), shape)


def _sum_of_squares(x: Value, axes: Ints) -> Value:
    if is_float(x):
        return ops.reduce("norm_lp_power_p_sum", x, axes)
    return ops.reduce("sum", ops.binary("mul", x, x), axes)


def _log_sum_exp(x: Value, axes: Ints) -> Value:
    # An infinite maximum would make NaN of the differences.
    most = float(np.finfo(np.float32).max)
    top = ops.unary("clip", widened(_extreme("max", x, axes)), -most, most)
    total = ops.reduce("sum", ops.unary("exp", ops.binary("sub", x, top, dtypes.F32)), axes)
    return ops.binary("add", ops.unary("log", total), top)


_REDUCTIONS: dict[str, tuple[Reduce, tuple[str, ...]]] = {
    "Sum": (functools.partial(ops.reduce, "sum"), ALL),
    "Mean": (functools.partial(ops.reduce, "mean"), ALL),
    "Prod": (functools.partial(ops.reduce, "mul"), dtypes.NAMES),
    "Max": (functools.partial(_extreme, "max"), ALL),
    "Min": (functools.partial(_extreme, "min"), ALL),
    "L1": (lambda x, axes: ops.reduce("sum", ops.unary("abs", x), axes), ALL),
    "L2": (functools.partial(ops.reduce, "norm_lp_sum"), FLOATS),
    "SumSquare": (_sum_of_squares, ALL),
    "LogSum": (lambda x, axes: ops.unary("log", ops.reduce("sum", widened(x), axes)), FLOATS),
    "LogSumExp": (_log_sum_exp, FLOATS),
}


def _reduce(
    reduce: Reduce,
    x: Value,
    given: Value | None = None,
    *,
    axes: Ints | None = None,
    keepdims: Flag = 1,
    noop_with_empty_axes: Flag = 0,
) -> Value:
    listed = ints(given if given and given.size else None, axes)
    chosen = [
        checked_axis(axis, x) for axis in listed or range(0 if noop_with_empty_axes else x.ndim)
    ]
    y = ops.cast(reduce(x, chosen), x.dtype)
    return y if keepdims or not chosen else squeeze(y, axes=chosen)


def _arg_reduce(
    algorithm: str, x: Value, *, axis: int = 0, keepdims: Flag = 1, select_last_index: Flag = 0
) -> Value:
    y = ops.arg_reduce(algorithm, x, axis, last=bool(select_last_index))
    return y if keepdims else squeeze(y, axes=[axis])


def _hardmax(x: Value, axis: int) -> Value:
    axis = checked_axis(axis, x)
    places = np.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - 1 - axis))
    is_first = ops.binary("eq", ops.arg_reduce("max", x, axis), ir.constant(places, S64))
    return ops.cast(is_first, x.dtype)


def _along_rows(
    function: Callable[[Value, int], Value], x: Value, *, axis: int | None = None, at: Context
) -> Value:
    if at.opset >= 13:
        return function(x, -1 if axis is None else axis)
    # Older opsets take all axes from `axis` on as one.
    axis = checked_axis(1 if axis is None else axis, x)
    if axis == x.ndim - 1:
        return function(x, axis)
    return ops.reshape(function(flatten(x, axis=axis), 1), x.shape)


for _name, (_function, _types) in _REDUCTIONS.items():
    operator(f"Reduce{_name}", takes=_types)(functools.partial(_reduce, _function))
operator("ArgMax")(functools.partial(_arg_reduce, "max"))
operator("ArgMin")(functools.partial(_arg_reduce, "min"))
operator("Hardmax", takes=FLOATS)(functools.partial(_along_rows, _hardmax))
operator("Softmax", takes=FLOATS)(functools.partial(_along_rows, ops.softmax))
operator("LogSoftmax", takes=FLOATS)(
    functools.partial(_along_rows, functools.partial(ops.softmax, log=True))
)


@operator("CumSum")
def cumulative_sum(x: Value, axis: Value, *, exclusive: Flag = 0, reverse: Flag = 0) -> Value:
    along = known(axis).item()
    return ops.cumulative_sum(x, along, exclusive=bool(exclusive), reverse=bool(reverse))
