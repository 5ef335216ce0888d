"""Element-wise operators. Those of several steps work in f32, and round once."""

from __future__ import annotations

import functools
import math
from typing import Literal

from ... import dtypes
from ..._graph import ir, ops
from ..._graph.ir import Value
from ..._graph.ops.pointwise import is_float, scalar
from ...dtypes import BOOL
from .._tensors import dtype_of
from .registry import ALL, FLOATS, Flag, known, operator

_OF_FLOATS = {
    **{name: name.lower() for name in ("Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Mish")},
    **{name: name.lower() for name in ("Reciprocal", "Round", "Sin", "Sqrt", "Tanh")},
    "Expm1": "expm1",
    "Log1p": "log1p",
    "HardSwish": "hardswish",
    "IsNaN": "is_nan",
    "Sigmoid": "logistic",
    "Softplus": "soft_relu",
}
_OF_ANY = {"Abs": "abs", "Neg": "neg", "Sign": "sign", "Not": "not", "BitwiseNot": "not"}
_OF_TWO = {
    **{name: name.lower() for name in ("Add", "Sub", "Mul", "Div", "And", "Or", "Xor")},
    **{f"Bitwise{name}": name.lower() for name in ("And", "Or", "Xor")},
    "Equal": "eq",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
    "Less": "lt",
    "LessOrEqual": "le",
}


def widened(x: Value) -> Value:
    """16-bit floats as f32."""
    return ops.cast(x, dtypes.F32) if is_float(x) else x


def _unary(algorithm: str, x: Value) -> Value:
    return ops.unary(algorithm, x)


def _binary(algorithm: str, a: Value, b: Value) -> Value:
    return ops.binary(algorithm, a, b)


def _variadic(algorithm: str, first: Value, *others: Value) -> Value:
    return functools.reduce(functools.partial(ops.binary, algorithm), others, first)


for _name, _algorithm in (_OF_FLOATS | _OF_ANY).items():
    operator(_name, takes=ALL if _name in _OF_ANY else FLOATS)(
        functools.partial(_unary, _algorithm)
    )
for _name, _algorithm in _OF_TWO.items():
    operator(_name)(functools.partial(_binary, _algorithm))
for _name, _algorithm in {"Max": "max", "Min": "min", "Sum": "add"}.items():
    operator(_name)(functools.partial(_variadic, _algorithm))
operator("Where")(ops.where)


@operator("Identity")
def identity(x: Value) -> Value:
    return x


@operator("Dropout", outputs=(0, 1))
def dropout(
    x: Value,
    share: Value | None = None,
    training: Value | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
) -> list[Value]:
    if training and known(training).any() and (share is None or known(share).any()):
        raise NotImplementedError("dropping values at random")
    return [x, ops.broadcast(ir.constant(True), x.shape)]


# `saturate` and `round_mode` concern only 8-bit floats.
@operator("Cast")
def cast(x: Value, *, to: int, saturate: Flag = 1, round_mode: str = "up") -> Value:
    return _converted(x, dtype_of(to))


@operator("CastLike")
def cast_like(x: Value, like: Value, *, saturate: Flag = 1, round_mode: str = "up") -> Value:
    return _converted(x, like.dtype)


def _converted(x: Value, dtype: dtypes.DType) -> Value:
    if dtypes.name(dtype) in (*dtypes.FLOAT8_NAMES, *dtypes.NIBBLE_NAMES):
        raise NotImplementedError(f"a cast to {dtype}")
    return ops.cast(x, dtype)


@operator("Mean", takes=FLOATS)
def mean(first: Value, *others: Value) -> Value:
    total = _variadic("add", widened(first), *others)
    return ops.binary("div", total, 1 + len(others), first.dtype)


@operator("Mod")
def mod(a: Value, b: Value, *, fmod: Flag = 0) -> Value:
    return ops.binary("fmod" if fmod else "mod", a, b)


@operator("Pow")
def power(x: Value, exponent: Value) -> Value:
    if is_float(x) and exponent.dtype != x.dtype:
        exponent = ops.cast(exponent, dtypes.F32)
    return ops.binary("pow", x, exponent)


@operator("Tan", takes=FLOATS)
def tan(x: Value) -> Value:
    return ops.binary("div", ops.unary("sin", widened(x)), ops.unary("cos", widened(x)), x.dtype)


@operator("IsInf", takes=FLOATS)
def is_inf(x: Value, *, detect_negative: Flag = 1, detect_positive: Flag = 1) -> Value:
    if detect_negative != detect_positive:
        return ops.binary("eq", x, math.inf if detect_positive else -math.inf)
    return (
        ops.unary("is_inf", x) if detect_positive else ops.broadcast(ir.constant(0, BOOL), x.shape)
    )


@operator("Clip")
def clip(
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min: float = -math.inf,
    max: float = math.inf,
) -> Value:
    least, most = scalar(low) if low else min, scalar(high) if high else max
    if is_float(x) and least is not None and most is not None and least <= most:
        return ops.unary("clip", x, least, most)
    for algorithm, bound, number in (("max", low, min), ("min", high, max)):
        if bound or math.isfinite(number):
            x = ops.binary(algorithm, x, ops.reshape(bound, []) if bound else number)
    return x


@operator("Relu")
def relu(x: Value) -> Value:
    return ops.unary("relu", x) if is_float(x) else ops.binary("max", x, 0)


@operator("LeakyRelu", takes=FLOATS)
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return ops.unary("relu", x, alpha)


@operator("PRelu")
def prelu(x: Value, slope: Value) -> Value:
    if is_float(x) and (alpha := scalar(slope)) is not None and math.isfinite(alpha):
        return ops.unary("relu", x, alpha)
    return ops.where(ops.binary("lt", x, 0), ops.binary("mul", x, slope), x)


@operator("ThresholdedRelu", takes=FLOATS)
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.where(ops.binary("gt", widened(x), alpha), x, ir.constant(0, x.dtype))


@operator("Shrink", takes=FLOATS)
def shrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    is_low, is_high = ops.binary("lt", widened(x), -lambd), ops.binary("gt", widened(x), lambd)
    upper = ops.where(is_high, ops.binary("sub", x, bias), ir.constant(0, x.dtype))
    return ops.where(is_low, ops.binary("add", x, bias), upper)


@operator("Elu", takes=FLOATS)
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.unary("elu", x, alpha)


@operator("Selu", takes=FLOATS)
def selu(
    x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805
) -> Value:
    return ops.binary("mul", ops.unary("elu", widened(x), alpha), gamma, x.dtype)


@operator("Celu", takes=FLOATS)
def celu(x: Value, *, alpha: float = 1.0) -> Value:
    bent = ops.unary("expm1", ops.binary("div", x, alpha, dtypes.F32))
    return ops.where(ops.binary("gt", x, 0), x, ops.binary("mul", bent, alpha, x.dtype))


@operator("Softsign", takes=FLOATS)
def softsign(x: Value) -> Value:
    return ops.binary("div", x, ops.binary("add", ops.unary("abs", x), 1, dtypes.F32))


@operator("HardSigmoid", takes=FLOATS)
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return ops.unary("hardsigmoid", x, alpha, beta)


@operator("Swish", takes=FLOATS)
def swish(x: Value, *, alpha: float = 1.0) -> Value:
    return ops.unary("swish", x, alpha)


@operator("Gelu", "com.microsoft.Gelu", takes=FLOATS)
def gelu(x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return ops.unary("gelu_tanh" if approximate == "tanh" else "gelu_erf", x)


@operator("SwiGLU", takes=FLOATS)
def swiglu(gate: Value, x: Value, *, alpha: float = 1.0) -> Value:
    return ops.binary("mul", swish(gate, alpha=alpha), x)


@operator("GeGLU", takes=FLOATS)
def geglu(gate: Value, x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return ops.binary("mul", gelu(gate, approximate=approximate), x)
