"""Folds what surrounds a product, such as a batch norm, into its bias, weights and padding."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ... import dtypes
from .. import ops
from ..ir import Array, Literal, Node, Type, Value
from ..ops.indexing import Pad
from ..ops.pointwise import Pointwise, is_float, widened
from ..ops.products import Convolution, Product
from ..ops.views import Permute, Reshape
from .rewriting import IsPrivate, either_way, operands

# The factors that leave weights well within the range of their type.
_REACH = {"float32": 2.0**32, "bfloat16": 2.0**32, "float16": 16.0}
# Beside a weight of this size, the steps between subnormal ones are still lost in its rounding.
_LEAST_HALF = 2.0**-12
# Weights that count or average are multiples of this step. A few tell that trained ones are not.
_ROUND_STEP, _SAMPLE = 2.0**-8, 256


def fold_into_product(node: Node, is_private: IsPrivate) -> Value | None:
    """Arithmetic with one value for each channel, or a scaling of them all."""
    if not isinstance(node.op, Pointwise):
        return None
    algorithm = node.op.algorithm
    pairs = either_way(node.dst, algorithm) if algorithm in ("add", "mul") else []
    if algorithm in ("sub", "div") and (pair := operands(node.dst, algorithm)):
        pairs = [pair]
    scales = algorithm in ("mul", "div")
    for x, other in pairs:
        product = x.node
        if not isinstance(product.op, Product) or product.post or not is_private(x):
            continue
        axis = 1 if isinstance(product.op, Convolution) else x.ndim - 1
        suits = other.size == other.shape[axis] == x.shape[axis] or (scales and other.size == 1)
        if x.shape != node.dst.shape or not suits:
            continue
        vector = ops.reshape(other, [other.size])
        changed = (_scaled if scales else _shifted)(product, vector, algorithm)
        if changed:
            outputs = {"dst": Type(x.shape, node.dst.dtype)}
            return Node(product.op, {**product.inputs, **changed}, outputs, (), product.label).dst
    return None


def fold_padding(node: Node, is_private: IsPrivate) -> Value | None:
    """A convolution reads by itself the zeros that were put around its image."""
    op = node.op
    if not isinstance(op, Convolution) or op.output_padding is not None:
        return None
    pad = node["src"].node.op
    if not isinstance(pad, Pad) or (pad.mode, pad.value) != ("constant", 0):
        return None
    if pad.padding[:2] != ((0, 0), (0, 0)) or "src_zero_points" in node.inputs:
        return None
    pairs = zip(op.padding, pad.padding[2:], strict=True)
    wider = replace(op, padding=tuple((a + c, b + d) for (a, b), (c, d) in pairs))
    return Node(wider, {**node.inputs, "src": node["src"].node["src"]}, node.outputs).dst


def _shifted(product: Node, vector: Value, algorithm: str) -> dict[str, Value]:
    bias = product.inputs.get("bias")
    if bias is None and algorithm == "add":
        return {"bias": vector}
    if not vector.is_constant or (bias and not (bias.is_constant and is_float(bias))):
        return {}
    return {"bias": ops.binary(algorithm, bias or 0, vector, dtypes.F32)}


def _scaled(product: Node, vector: Value, algorithm: str) -> dict[str, Value]:
    op, weights, bias = product.op, product["weights"], product.inputs.get("bias")
    if isinstance(op, Convolution) and op.output_padding is not None:
        return {}
    if not all(x.is_constant and is_float(x) for x in (weights, vector, bias or vector)):
        return {}
    sizes, reach = np.abs(vector.array().astype(float)), _REACH[dtypes.name(weights.dtype)]
    if algorithm == "div":
        with np.errstate(divide="ignore"):
            sizes = 1 / sizes
    if not ((sizes == 0) | ((sizes >= 1 / reach) & (sizes <= reach))).all():
        return {}
    if weights.dtype == dtypes.F16 and _leaves_range(weights.array(), sizes[sizes > 0]):
        return {}
    # Their sums may be exact, and the floor of a quotient would then show any other rounding.
    if _are_round(_sample(weights)) and _are_round(weights.array()):
        return {}
    after = weights.ndim - 1 if isinstance(op, Convolution) else 0
    filters = ops.reshape(vector, (vector.size, *[1] * after))
    changed = {"weights": ops.binary(algorithm, weights, filters)}
    return changed | ({"bias": ops.binary(algorithm, bias, vector, dtypes.F32)} if bias else {})


def _sample(weights: Value) -> Array:
    """A few of them, if possible without loading the rest."""
    while isinstance(weights.node.op, Reshape | Permute):
        weights = weights.node["src"]
    op = weights.node.op
    values = op.sample() if isinstance(op, Literal) and op.sample else weights.array()
    return values.flat[:_SAMPLE]


def _are_round(weights: Array) -> bool:
    with np.errstate(invalid="ignore"):
        return not np.fmod(widened(weights), _ROUND_STEP).any()


def _leaves_range(halves: Array, factors: Array) -> bool:
    """The weights may be small to begin with, or from the factors that they have already taken."""
    # Sizes are in the order of their bits, which NumPy compares far faster than f16.
    largest = (halves.view(np.uint16) & 0x7FFF).max(initial=0).view(np.float16)
    scaled = float(largest) * factors
    underflows = (factors < 1) & (scaled > 0) & (scaled < _LEAST_HALF)
    return bool((underflows | (scaled > float(np.finfo(np.float16).max))).any())
