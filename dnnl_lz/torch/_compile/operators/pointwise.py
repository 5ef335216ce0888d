"""Element-wise operators and their gradients, with PyTorch's promotion of types."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from .... import dtypes
from ...._graph import ops
from ...._graph.ir import Value
from ...._graph.ops import gradients
from ...._graph.ops.pointwise import is_float
from ....dtypes import BOOL, DType
from ... import _eltwise
from ..._eltwise import Formula
from ..layouts import TYPES, Refusal
from .rules import Context, Operand, as_type, filled, floats, require, rule

_TORCH_TYPES = {ours: theirs for theirs, ours in TYPES.items()}
_FUNCTIONS = {
    **{name: name for name in ("abs", "neg", "sqrt", "reciprocal", "exp", "expm1")},
    **{name: name for name in ("log", "log1p", "sin", "cos", "erf", "floor", "ceil", "trunc")},
    "bitwise_not": "not",
}
_KEEPS_DST = "_use_dst_for_bwd"
# Each activation, and how its options give a formula.
_ACTIVATIONS: dict[str, Callable[..., Formula]] = {
    "sigmoid": lambda: _eltwise.SIGMOID,
    "tanh": lambda: _eltwise.TANH,
    "silu": lambda: _eltwise.SILU,
    "mish": lambda: _eltwise.MISH,
    "hardsigmoid": lambda: _eltwise.HARDSIGMOID,
    "hardswish": lambda: _eltwise.HARDSWISH,
    "gelu": _eltwise.gelu,
    "hardtanh": _eltwise.hardtanh,
    "softplus": _eltwise.softplus,
    "leaky_relu": lambda slope, is_result=False: _eltwise.leaky_relu(slope, is_result),
}


def _formula(formula: Formula) -> tuple[str, float, float]:
    if isinstance(formula, str):
        raise Refusal(formula)
    return formula


def _apply(formula: Formula, x: Value) -> Value:
    algorithm, alpha, beta = _formula(formula)
    return ops.unary(algorithm.removesuffix(_KEEPS_DST), x, alpha, beta)


def _pull_back(formula: Formula, gradient: Value, point: Value) -> Value:
    floats(point)
    require(gradient.type == point.type, "the gradient is not like the tensor")
    return gradients.eltwise_gradient(gradient, point, *_formula(formula))


def _function(algorithm: str, at: Context, x: Value) -> Value:
    return ops.unary(algorithm, ops.cast(x, at.dtype))


def _activation(formula: Callable[..., Formula], at: Context, x: Value, *options: Any) -> Value:
    return _apply(formula(*options), ops.cast(x, at.dtype))


def _activation_gradient(
    formula: Callable[..., Formula], at: Context, gradient: Value, point: Value, *options: Any
) -> Value:
    return _pull_back(formula(*options), gradient, point)


for _name, _algorithm in _FUNCTIONS.items():
    rule(_name)(functools.partial(_function, _algorithm))
for _name, _make in _ACTIVATIONS.items():
    rule(_name)(functools.partial(_activation, _make))
    rule(f"{_name}_backward")(functools.partial(_activation_gradient, _make))


@rule("relu")
def _relu(at: Context, x: Value) -> Value:
    return _apply(_eltwise.RELU, x) if is_float(x) else ops.binary("max", x, 0)


@rule("threshold_backward")
def _relu_gradient(at: Context, gradient: Value, point: Value, threshold: float) -> Value:
    if threshold == 0:
        return _pull_back(("relu", 0, 0), gradient, point)
    return _where(at, _compare("le", at, point, threshold), 0, gradient)


@rule("elu")
def _elu(at: Context, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    require(input_scale > 0, "input_scale is not positive")
    if scale == input_scale == 1:
        return _apply(_eltwise.elu(alpha, False), x)
    inner = ops.binary("mul", x, input_scale, dtypes.F32)
    curve = _apply(_eltwise.elu(alpha * input_scale, False), inner)
    return ops.binary("mul", curve, scale / input_scale, at.dtype)


@rule("rsqrt")
def _inverse_root(at: Context, x: Value) -> Value:
    # A power of -0.5 differs at -0 and at -inf.
    return ops.unary("reciprocal", ops.unary("sqrt", ops.cast(x, at.dtype)))


@rule("round")
def _round(at: Context, x: Value) -> Value:
    return ops.unary("round", x) if is_float(x) else x


@rule("sign")
def _sign(at: Context, x: Value) -> Value:
    # PyTorch gives 0 for NaN.
    return _where(at, ops.unary("is_nan", x), 0, ops.unary("sign", x))


@rule("isnan")
def _is_nan(at: Context, x: Value) -> Value:
    return ops.unary("is_nan", x)


@rule("isinf")
def _is_inf(at: Context, x: Value) -> Value:
    return ops.unary("is_inf", x)


@rule("logical_not")
def _logical_not(at: Context, x: Value) -> Value:
    return ops.unary("not", ops.cast(x, BOOL))


def _arithmetic(algorithm: str, at: Context, a: Operand, b: Operand) -> Value:
    """The kernels mix floats of any types, and take numbers in float32."""
    if dtypes.name(at.dtype) not in dtypes.FLOAT_NAMES:
        return _exact(algorithm, at, a, b)
    a, b = (x if isinstance(x, Value) and is_float(x) else as_type(x, _wide(x, at)) for x in (a, b))
    return ops.binary(algorithm, a, b, at.dtype)


def _wide(operand: Operand, at: Context) -> DType:
    """A count with no axes is a number too, which 16 bits may not hold."""
    return at.dtype if isinstance(operand, Value) and operand.ndim else dtypes.F32


def _exact(algorithm: str, at: Context, a: Operand, b: Operand) -> Value:
    """With both operands in the type of the result."""
    return ops.binary(algorithm, as_type(a, at.dtype), as_type(b, at.dtype))


def _sum(algorithm: str, at: Context, a: Operand, b: Operand, alpha: float) -> Value:
    if alpha != 1:
        b = _arithmetic("mul", at, b, alpha) if isinstance(b, Value) else b * alpha
    return _arithmetic(algorithm, at, a, b)


def _quotient(algorithm: str, at: Context, a: Operand, b: Operand) -> Value:
    if at.dtype.kind in "iub":
        # The kernel gives 0 where PyTorch raises.
        is_safe = not isinstance(b, Value) and b != 0
        require(is_safe, "integers are divided by a tensor, which may hold 0")
    elif algorithm in ("div", "floor_div") and not (isinstance(b, Value) and b.ndim):
        # PyTorch does not round such a divisor to 16 bits.
        quotient = ops.binary(algorithm, as_type(a, dtypes.F32), as_type(b, dtypes.F32))
        return ops.cast(quotient, at.dtype)
    return _exact(algorithm, at, a, b)


def _compare(algorithm: str, at: Context, a: Operand, b: Operand) -> Value:
    stand_ins: list[Any] = [
        torch.empty((1,) * min(x.ndim, 1), dtype=_TORCH_TYPES[x.dtype], device="meta")
        if isinstance(x, Value)
        else x
        for x in (a, b)
    ]
    common = torch.result_type(*stand_ins)
    require(common in TYPES, f"{common} is not supported")
    return ops.binary(algorithm, as_type(a, TYPES[common]), as_type(b, TYPES[common]))


def _register(name: str, function: Callable[..., Value], algorithm: str) -> None:
    rule(f"{name}.Tensor", f"{name}.Scalar")(functools.partial(function, algorithm))


for _name in ("add", "sub"):
    _register(_name, _sum, _name)
for _name in ("mul", "div"):
    _register(_name, _arithmetic, _name)
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _register(_name, _compare, _name)
for _name in ("and", "or", "xor"):
    _register(f"bitwise_{_name}", _exact, _name)
    rule(f"logical_{_name}")(functools.partial(_exact, _name))
for _name in ("max", "min"):
    rule(f"{_name}imum")(functools.partial(_arithmetic, _name))
_register("remainder", _quotient, "mod")
_register("fmod", _quotient, "fmod")


@rule("div.Tensor_mode", "div.Scalar_mode")
def _divide(at: Context, a: Operand, b: Operand, rounding: str | None) -> Value:
    if rounding is None:
        return _arithmetic("div", at, a, b)
    quotient = _quotient("floor_div" if rounding == "floor" else "div", at, a, b)
    return ops.unary("trunc", quotient) if rounding == "trunc" and is_float(quotient) else quotient


@rule("pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar")
def _power(at: Context, a: Operand, b: Operand) -> Value:
    if not isinstance(b, Value):
        if b in (0, 1):
            return as_type(a, at.dtype) if b else filled(at.shape, 1, at.dtype)
        x = as_type(a, at.dtype)
        if abs(b) == 0.5:
            return ops.unary("sqrt", x) if b > 0 else _inverse_root(at, x)
        return ops.binary("pow", x, b)
    return ops.binary("pow", as_type(a, _wide(a, at)), as_type(b, at.dtype), at.dtype)


@rule("clamp", "clamp.Tensor")
def _clamp(at: Context, x: Value, low: Operand | None, high: Operand | None) -> Value:
    x = ops.cast(x, at.dtype)
    if is_float(x) and not isinstance(low, Value) and not isinstance(high, Value):
        bounds = -math.inf if low is None else low, math.inf if high is None else high
        if bounds[0] <= bounds[1]:
            return ops.unary("clip", x, *bounds)
    x = x if low is None else _arithmetic("max", at, x, low)
    return x if high is None else _arithmetic("min", at, x, high)


@rule("where.self")
def _where(at: Context, condition: Value, a: Operand, b: Operand) -> Value:
    return ops.where(ops.cast(condition, BOOL), as_type(a, at.dtype), as_type(b, at.dtype))
