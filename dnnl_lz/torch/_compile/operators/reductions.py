"""Reductions, scans and softmax."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from .... import dtypes
from ...._graph import ops
from ...._graph.ir import Value
from ...._graph.ops import gradients
from ...._graph.ops.pointwise import is_float
from ....dtypes import BOOL, S64
from .rules import Context, Results, floats, require, rule

Axes = Sequence[int] | int | None


def _axes(x: Value, axes: Axes) -> Sequence[int]:
    """Most operators take none for all."""
    given = [axes] if isinstance(axes, int) else axes
    return given if given and x.ndim else range(x.ndim)


def _reduce(algorithm: str, at: Context, x: Value, axes: Axes = None, *_: Any) -> Value:
    x = ops.cast(x, at.dtype)
    if not is_float(x) and algorithm in ("sum", "mul"):
        # PyTorch's integers wrap, as only those of 64 bits do here.
        require(algorithm == "sum", "a product of integers is not supported")
        x = ops.cast(x, S64)
    return ops.reshape(ops.cast(ops.reduce(algorithm, x, _axes(x, axes)), at.dtype), at.shape)


def _reduce_all(algorithm: str, at: Context, x: Value, *_: Any) -> Value:
    return _reduce(algorithm, at, x)


for _algorithm, _whole, _along in (
    ("sum", "sum", "sum.dim_IntList"),
    ("mean", "mean", "mean.dim"),
    ("mul", "prod", "prod.dim_int"),
    ("max", "max", "amax"),
    ("min", "min", "amin"),
):
    rule(_whole)(functools.partial(_reduce_all, _algorithm))
    rule(_along)(functools.partial(_reduce, _algorithm))


@rule("any", "any.dim", "any.dims")
def _any(at: Context, x: Value, axes: Axes = None, *_: Any) -> Value:
    is_empty = not isinstance(axes, int) and axes is not None and not axes
    found = ops.reduce("max", ops.cast(x, BOOL), () if is_empty else _axes(x, axes))
    return ops.reshape(ops.cast(found, at.dtype), at.shape)


def _position(algorithm: str, at: Context, x: Value, axis: int | None, *_: Any) -> Value:
    if axis is None or not x.ndim:
        x, axis = ops.reshape(x, [x.size]), 0
    return ops.reshape(ops.arg_reduce(algorithm, x, axis), at.shape)


def _extreme(algorithm: str, at: Context, x: Value, axis: int, *_: Any) -> Results:
    return _reduce(algorithm, at, x, axis), _position(algorithm, at, x, axis)


for _algorithm in ("max", "min"):
    rule(f"arg{_algorithm}")(functools.partial(_position, _algorithm))
    rule(f"{_algorithm}.dim")(functools.partial(_extreme, _algorithm))


@rule("var_mean.correction")
def _variance_and_mean(at: Context, x: Value, axes: Axes, correction: Any, *_: Any) -> Results:
    floats(x)
    x, axes = ops.cast(x, dtypes.F32), _axes(x, axes)
    count = math.prod(x.shape[axis] for axis in axes)
    freedom = count - (1 if correction is None else correction)
    require(freedom > 0, "there are no degrees of freedom")
    mean = ops.reduce("mean", x, axes)
    variance = ops.reduce("mean", ops.unary("square", ops.binary("sub", x, mean)), axes)
    variance = variance if freedom == count else ops.binary("mul", variance, count / freedom)
    return at.fitted(variance, mean)


@rule("var.correction")
def _variance(at: Context, *arguments: Any) -> Value | None:
    return _variance_and_mean(at, *arguments)[0]


@rule("linalg_vector_norm")
def _norm(at: Context, x: Value, order: float, axes: Axes, *_: Any) -> Value:
    floats(x)
    require(order >= 1, "the order is below 1")
    x = ops.cast(x, at.dtype)
    if order == math.inf:
        return _reduce("max", at, ops.unary("abs", x), axes)
    return ops.reshape(ops.reduce("norm_lp_sum", x, _axes(x, axes), p=order), at.shape)


@rule("cumsum")
def _cumulative_sum(at: Context, x: Value, axis: int, *_: Any) -> Value:
    x = ops.cast(x, at.dtype)
    return ops.cumulative_sum(x, axis) if x.ndim else x


def _softmax(log: bool, at: Context, x: Value, axis: int, *_: Any) -> Value:
    return ops.softmax(ops.cast(x, at.dtype), axis, log=log)


def _softmax_gradient(
    log: bool, at: Context, gradient: Value, y: Value, axis: int, _: Any
) -> Value:
    found = gradients.softmax_gradient(ops.cast(gradient, y.dtype), y, axis, log=log)
    return ops.cast(found, at.dtype)


for _name, _log in (("_softmax", False), ("_log_softmax", True)):
    rule(_name)(functools.partial(_softmax, _log))
    rule(f"{_name}_backward_data")(functools.partial(_softmax_gradient, _log))
