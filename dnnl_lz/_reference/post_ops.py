"""Post-op chains, with the error carried through each step."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from .. import post_ops
from .estimate import (
    FUNCTION,
    ROUNDING,
    SMALLEST_NORMAL,
    Array,
    Estimate,
    Numbers,
    parameter,
    quiet,
    through,
    wide,
)

erfc = np.vectorize(math.erfc, otypes=[np.float64])


def logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def line(x: Array, slope: float, intercept: float) -> Array:
    """A slope of 0 does not read x."""
    return slope * x + intercept if slope else np.full_like(x, intercept)


def _relu(x: Array, slope: float) -> Array:
    return np.where(x < 0, slope * x if slope else 0.0, x)


def _gelu_tanh(x: Array) -> Array:
    return x * logistic(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))


ELTWISE: dict[str, Callable[[Array, float, float], Array]] = {
    "relu": lambda x, a, b: _relu(x, a),
    "linear": lambda x, a, b: line(x, a, b),
    "clip": lambda x, a, b: np.clip(x, a, b),
    "clip_v2": lambda x, a, b: np.clip(x, a, b),
    "abs": lambda x, a, b: np.abs(x),
    "square": lambda x, a, b: x * x,
    "sqrt": lambda x, a, b: np.sqrt(x),
    "round": lambda x, a, b: np.rint(x),
    "hardsigmoid": lambda x, a, b: np.clip(line(x, a, b), 0, 1),
    "hardswish": lambda x, a, b: x * np.clip(line(x, a, b), 0, 1),
    "exp": lambda x, a, b: np.exp(x),
    "log": lambda x, a, b: np.log(x),
    "pow": lambda x, a, b: line(np.power(x, np.full_like(x, b)), a, 0),
    "elu": lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
    "tanh": lambda x, a, b: np.tanh(x),
    "logistic": lambda x, a, b: logistic(x),
    "swish": lambda x, a, b: x * logistic(a * x),
    "soft_relu": lambda x, a, b: np.logaddexp(0, a * x) / a,
    "mish": lambda x, a, b: x * np.tanh(np.logaddexp(0, x)),
    "gelu_tanh": lambda x, a, b: _gelu_tanh(x),
    "gelu_erf": lambda x, a, b: x * erfc(-x / math.sqrt(2)) / 2,
}
ARITHMETIC: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
}
COMPARISONS: dict[str, np.ufunc] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def _eltwise(op: post_ops.Eltwise, x: Array, error: Numbers) -> tuple[Array, Numbers]:
    name, alpha, beta = op.algorithm, parameter(op.alpha), parameter(op.beta)

    def function(x: Array) -> Array:
        return ELTWISE[name](x, alpha, beta)

    if name in ("clip", "clip_v2", "abs", "round") or (name == "relu" and not alpha):
        return through(function, x, error)
    # The other functions round their argument as they scale it.
    value, error = through(function, x, error + 2 * ROUNDING * abs(x))
    if name in ("relu", "linear", "square", "sqrt", "hardsigmoid", "hardswish"):
        return value, error + 2 * ROUNDING * abs(value) + SMALLEST_NORMAL * ROUNDING * 2
    if name.startswith("gelu"):
        error = error + 2 * ROUNDING * abs(x)  # 1 + erf cancels in the negative tail
    return value, error + FUNCTION * abs(value) + SMALLEST_NORMAL * np.fmax(abs(x), 1)


def _loading_error(x: Array) -> Array:
    """What an int32 loses if it joins float32 arithmetic."""
    return np.asarray(np.nan_to_num(abs(x - x.astype(np.float32)), posinf=0.0))


def _binary(op: post_ops.Binary, x: Array, error: Numbers, other: Array) -> tuple[Array, Numbers]:
    if op.algorithm in COMPARISONS:
        error = error + _loading_error(other)
        undecided = (error > 0) & (abs(x - other) <= error)
        return wide(COMPARISONS[op.algorithm](x, other)), wide(undecided)
    value, error = through(lambda x: ARITHMETIC[op.algorithm](x, other), x, error)
    error = (
        error + through(lambda y: ARITHMETIC[op.algorithm](x, y), other, _loading_error(other))[1]
    )
    roundings = {"max": 0, "min": 0, "div": 5}.get(op.algorithm, 1)  # OpenCL divides to 2.5 ulp
    return value, error + roundings * ROUNDING * abs(value)


@quiet
def apply_post_ops(
    result: Estimate, chain: Sequence[post_ops.PostOp], tensors: Mapping[str, Array]
) -> Estimate:
    """`result` after `chain`. `tensors` holds each ``post_op_<i>``, and the old ``dst``."""
    value, error = result
    for i, op in enumerate(chain):
        if i == 0:
            # Chains that stay in integers are held to exact values in tests of their own.
            error = error + _loading_error(value)
        if isinstance(op, post_ops.Eltwise):
            value, error = _eltwise(op, value, error)
        elif isinstance(op, post_ops.Binary):
            other = wide(tensors[f"post_op_{i}"])
            value, error = _binary(op, value, error, other)
        elif op.scale:
            old, scale = wide(tensors["dst"]), parameter(op.scale)
            term = scale * (old - op.zero_point)
            value = value + term
            error = (
                error + ROUNDING * (2 * abs(term) + abs(value)) + abs(scale) * _loading_error(old)
            )
    return Estimate(value, error)
