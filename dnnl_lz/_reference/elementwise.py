"""Eltwise, binary and PReLU. The functions themselves are those of the post-ops."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from .. import post_ops
from ..memory_desc import MemoryDesc
from .estimate import (
    FUNCTION,
    ROUNDING,
    SMALLEST_NORMAL,
    Array,
    Estimate,
    Estimates,
    Numbers,
    as_float32,
    parameter,
    quiet,
    summation,
    through,
    wide,
)
from .post_ops import ARITHMETIC, COMPARISONS, apply_post_ops, erfc, logistic

USE_DST = "_use_dst_for_bwd"
# Where the slope is 0, these give 0 whatever the gradient is.
_GATES = ("clip", "clip_v2", "hardsigmoid", "hardswish")
# Their slope is a constant, chosen by comparing the argument itself.
_STEPS = ("relu", "linear", "clip", "clip_v2", "abs")


def _relu_slope(x: Array, alpha: float) -> Array:
    return np.where(x > 0, 1.0, alpha) if alpha else wide(~(x <= 0))


def _hardsigmoid_slope(line: Array, alpha: float) -> Array:
    return np.where((line > 0) & (line < 1), alpha, 0.0)


def _hardswish_slope(x: Array, alpha: float, beta: float) -> Array:
    line = alpha * x + beta
    return np.where(line <= 0, 0.0, np.where(line >= 1, 1.0, line + alpha * x))


def _complement_noise(y: Array) -> Array:
    """The size of what cancels in 1 - y. Far into saturation, y is exactly 1."""
    return np.where(1 - y < 2.0**-30, (1 - y) / FUNCTION, y)


def _gate(x: Array, argument: Array, inner_slope: Numbers) -> tuple[Array, Array]:
    """The slope of x * logistic(argument), and the size of its terms."""
    gate, complement = logistic(argument), logistic(-argument)
    factor = x * inner_slope * gate
    return gate + factor * complement, gate + abs(factor) * (complement + _complement_noise(gate))


def _gelu_tanh(x: Array) -> tuple[Array, Array]:
    scale = 2 * math.sqrt(2 / math.pi)
    return _gate(x, scale * (x + 0.044715 * x**3), scale * (1 + 3 * 0.044715 * x**2))


def _gelu_erf(x: Array) -> tuple[Array, Array]:
    density = x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    # 1 + erf cancels in the negative tail.
    return erfc(-x / math.sqrt(2)) / 2 + density, 0.5 + abs(density)


def _tanh(x: Array) -> tuple[Array, Array]:
    slope = np.cosh(x) ** -2.0
    return slope, slope + 2 * _complement_noise(np.tanh(x) ** 2)


def _mish(x: Array) -> tuple[Array, Array]:
    gate = np.tanh(np.logaddexp(0, x))
    factor, complement = x * logistic(x), 1 - gate**2
    noise = 2 * gate + abs(factor) * (complement + 2 * _complement_noise(gate**2))
    return gate + factor * complement, noise


def _power_slope(x: Array, alpha: float, beta: float) -> Array:
    return alpha * beta * np.power(x, np.full_like(x, beta - 1)) if beta else np.zeros_like(x)


# Slopes that are accurate relative to themselves.
_SLOPES: dict[str, Callable[[Array, float, float], Array]] = {
    "relu": lambda x, a, b: _relu_slope(x, a),
    "linear": lambda x, a, b: np.full_like(x, a),
    "clip": lambda x, a, b: wide((a < x) & (x <= b)),
    "clip_v2": lambda x, a, b: wide((a < x) & (x < b)),
    "abs": lambda x, a, b: wide(x > 0) - wide(x < 0),
    "square": lambda x, a, b: 2 * x,
    "sqrt": lambda x, a, b: 0.5 / np.sqrt(x),
    "hardsigmoid": lambda x, a, b: _hardsigmoid_slope(a * x + b, a),
    "hardswish": _hardswish_slope,
    "exp": lambda x, a, b: np.exp(x),
    "log": lambda x, a, b: 1 / x,
    "pow": _power_slope,
    "elu": lambda x, a, b: np.where(x > 0, 1.0, a * np.exp(x)),
    "soft_relu": lambda x, a, b: logistic(a * x),
    f"sqrt{USE_DST}": lambda y, a, b: 0.5 / y,
    f"exp{USE_DST}": lambda y, a, b: y,
    f"elu{USE_DST}": lambda y, a, b: np.where(y > 0, 1.0, y + a),
    f"logistic{USE_DST}": lambda y, a, b: y * (1 - y),
}
# Slopes whose terms cancel, each with the size of those terms.
_CANCELLING_SLOPES: dict[str, Callable[[Array, float, float], tuple[Array, Array]]] = {
    "tanh": lambda x, a, b: _tanh(x),
    "logistic": lambda x, a, b: (logistic(x) * logistic(-x), logistic(x)),
    "swish": lambda x, a, b: _gate(x, a * x, a),
    "mish": lambda x, a, b: _mish(x),
    "gelu_tanh": lambda x, a, b: _gelu_tanh(x),
    "gelu_erf": lambda x, a, b: _gelu_erf(x),
    f"tanh{USE_DST}": lambda y, a, b: (1 - y * y, np.full_like(y, 2 * ROUNDING / FUNCTION)),
}


def _slope(algorithm: str, x: Array, alpha: float, beta: float) -> Estimate:
    name = algorithm.removesuffix(USE_DST)
    if name in _STEPS:
        return Estimate(_SLOPES[name](x, alpha, beta))

    def with_size(x: Array) -> tuple[Array, Array]:
        if algorithm in _CANCELLING_SLOPES:
            return _CANCELLING_SLOPES[algorithm](x, alpha, beta)
        value = _SLOPES[algorithm](x, alpha, beta)
        return value, abs(value)

    # Scaling or squaring the argument rounds it, and may move it across a kink.
    value, moved = through(lambda x: with_size(x)[0], x, 4 * ROUNDING * abs(x))
    # An exponential that underflows may have a factor of some hundreds.
    return Estimate(value, moved + FUNCTION * with_size(x)[1] + 2**10 * SMALLEST_NORMAL)


def eltwise_forward(
    src: Array, algorithm: str, *, alpha: float | None = None, beta: float | None = None
) -> Estimates:
    op = post_ops.Eltwise(algorithm.removesuffix(USE_DST), alpha, beta)
    return {"dst": apply_post_ops(Estimate(wide(src)), [op], {})}


@quiet
def eltwise_backward(
    diff_dst: Array,
    algorithm: str,
    src: Array | None = None,
    dst: Array | None = None,
    *,
    alpha: float | None = None,
    beta: float | None = None,
) -> Estimates:
    op = post_ops.Eltwise(algorithm.removesuffix(USE_DST), alpha, beta)
    alpha, beta = op.alpha, op.beta
    data = dst if algorithm.endswith(USE_DST) else src
    slope, error = _slope(algorithm, wide(np.asarray(data)), parameter(alpha), parameter(beta))
    gradient, name = wide(diff_dst), algorithm.removesuffix(USE_DST)
    value = gradient * slope
    if name in _GATES or (name == "relu" and not alpha):
        value = np.where(slope == 0, 0.0, value)
    rounding = np.where(abs(slope) == 1, 0, ROUNDING)
    return {"diff_src": Estimate(value, abs(gradient) * error + rounding * abs(value))}


@quiet
def binary(src0: Array, src1: Array, algorithm: str, src2: Array | None = None) -> Estimates:
    are_integers = src0.dtype.kind in "iu" and src1.dtype.kind in "iu"
    first, second = np.broadcast_arrays(*map(wide if are_integers else as_float32, (src0, src1)))
    if algorithm == "select":
        return {"dst": Estimate(np.where(wide(np.asarray(src2)) != 0, first, second))}
    if are_integers and algorithm != "div":
        return {"dst": Estimate(wide((ARITHMETIC | COMPARISONS)[algorithm](first, second)))}
    op = post_ops.Binary(algorithm, MemoryDesc(second.shape, "f32"))
    return {"dst": apply_post_ops(Estimate(first), [op], {"post_op_0": second})}


@quiet
def prelu_forward(src: Array, weights: Array) -> Estimates:
    x = wide(src)
    y = np.where(x > 0, x, x * wide(weights))
    return {"dst": Estimate(y, np.where(x > 0, 0, ROUNDING * abs(y)))}


@quiet
def prelu_backward(src: Array, weights: Array, diff_dst: Array) -> Estimates:
    x, gradient = wide(src), wide(diff_dst)
    diff_src = np.where(x > 0, gradient, gradient * wide(weights))
    terms = np.where(x > 0, 0.0, gradient * x)
    axes = tuple(axis for axis, extent in enumerate(weights.shape) if extent == 1)
    relative = ROUNDING + summation(math.prod(x.shape[axis] for axis in axes))
    total, size = (np.sum(array, axes, keepdims=True) for array in (terms, abs(terms)))
    return {
        "diff_src": Estimate(diff_src, np.where(x > 0, 0, ROUNDING * abs(diff_src))),
        "diff_weights": Estimate(total, relative * size),
    }
