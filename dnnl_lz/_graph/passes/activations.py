"""Recognizes GELU, swish and their like where an exporter spelled them out."""

from __future__ import annotations

import itertools
import math

import numpy as np
from numpy.polynomial import polynomial

from ... import dtypes
from .. import ops
from ..ir import Array, Node, Value
from ..ops.pointwise import Activation, scalar
from .rewriting import IsPrivate, argument, either_way, operands

_GELU_ERF = [0, math.sqrt(0.5)]
_GELU_TANH = [0, math.sqrt(2 / math.pi), 0, 0.044715 * math.sqrt(2 / math.pi)]
# A model has its constants in its own type, and some in only so many digits.
_TOLERANCES = {"float32": 1e-6, "float16": 2e-3, "bfloat16": 1e-2}
_DEEPEST = 5


def recognize_activation(node: Node, is_private: IsPrivate) -> Value | None:
    """x times a gate of x."""
    for outer, product in _scalings(node.dst):
        for left, right in either_way(product, "mul"):
            for (a, x), (b, gate) in itertools.product(_scalings(left), _scalings(right)):
                if x.type == node.dst.type and (found := _gated(x, gate, outer * a * b)):
                    return found
    return None


def _gated(x: Value, gate: Value, factor: float) -> Value | None:
    op = gate.node.op
    if factor == 1 and isinstance(op, Activation):
        f, inner = op.function, gate.node["src0"]
        if f.algorithm == "hardsigmoid" and inner == x:
            return ops.unary("hardswish", x, f.alpha, f.beta)
        line = _polynomial(inner, x, _DEEPEST) if f.algorithm == "logistic" else None
        if line is not None and len(line) == 2 and line[0] == 0 and abs(line[1]) < 2**64:
            return ops.unary("swish", x, float(line[1]))
    tolerance = _TOLERANCES[dtypes.name(x.dtype)]
    for one, curve in either_way(gate, "add") if factor == 0.5 else ():
        for name, expected in (("erf", _GELU_ERF), ("tanh", _GELU_TANH)):
            bent = argument(curve, name)
            found = _polynomial(bent, x, _DEEPEST) if bent and scalar(one) == 1 else None
            is_alike = found is not None and len(found) == len(expected)
            if found is not None and is_alike and np.allclose(found, expected, tolerance, 0):
                return ops.unary(f"gelu_{name}", x)
    return None


def _scalings(x: Value) -> list[tuple[float, Value]]:
    """The ways to see `x` as a number times a tensor."""
    pairs = ((scalar(number), tensor) for number, tensor in either_way(x, "mul"))
    return [(1, x), *((number, tensor) for number, tensor in pairs if number)]


def _polynomial(y: Value, x: Value, depth: int) -> Array | None:
    """The coefficients of `y` as a polynomial in `x`, the constant one first."""
    if y == x:
        return np.array([0.0, 1.0])
    if (number := scalar(y)) is not None:
        return np.array([number]) if math.isfinite(number) else None
    if not depth:
        return None
    for power, base in ((2, argument(y, "square")), (3, argument(y, "pow", 3))):
        if base and (found := _polynomial(base, x, depth - 1)) is not None:
            return polynomial.polypow(found, power)
    for algorithm in ("add", "mul", "div"):
        if pair := operands(y, algorithm):
            a, b = (_polynomial(side, x, depth - 1) for side in pair)
            if a is None or b is None:
                return None
            if algorithm == "div":
                return a / b if len(b) == 1 and b[0] else None
            return polynomial.polyadd(a, b) if algorithm == "add" else polynomial.polymul(a, b)
    return None
