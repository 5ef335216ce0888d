"""Element-wise operations. Floats go to oneDNN's families where those have the function."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import dtypes, post_ops, primitives
from ...dtypes import BOOL, S64, DType
from ...memory_desc import MAX_RANK
from ...post_ops import _COMPARISONS
from ..ir import Array, Node, Shape, Type, Value, apply, constant
from ..site import Operation, Site, as_bytes
from .views import Broadcast, common_shape, reshape, with_rank

# What Binary does to floats, also as a post-op.
ARITHMETIC = ("add", "sub", "mul", "div", "max", "min")
_POWERS = {"rsqrt": -0.5, "reciprocal": -1.0}


def _divide(a: Array, b: Array) -> Array:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(base: Array, exponent: Array) -> Array:
    """Of an integer, a whole power is exact, and a negative one is truncated."""
    if base.dtype.kind == "f":
        return np.asarray(np.power(base, exponent))
    is_whole = (np.abs(exponent) < 2.0**63) & (exponent == np.trunc(exponent))
    whole = np.where(is_whole, exponent, 0).astype(S64)
    exact = base.astype(S64) ** np.where(whole < 0, whole & 1, whole)
    exact = np.where((whole < 0) & (np.abs(base) != 1), 0, exact)
    return np.where(is_whole, exact, _truncated(base ** exponent.astype(float), S64))


def _truncated(floats: Array, dtype: DType) -> Array:
    """Saturates, and takes NaN to 0. NumPy leaves both to the processor."""
    limits = np.iinfo(dtype)
    end = -float(limits.min)
    whole = np.where(np.abs(floats) < end, floats, 0).astype(dtype)
    return np.where(floats >= end, limits.max, np.where(floats <= -end, limits.min, whole))


_UNARY: dict[str, Callable[..., Array] | None] = {
    **{name: getattr(np, name) for name in ("abs", "sign", "floor", "ceil", "trunc", "sin", "cos")},
    "neg": np.negative,
    "not": np.invert,
    "is_nan": np.isnan,
    "is_inf": np.isinf,
    "expm1": np.expm1,
    "log1p": np.log1p,
    "erf": None,
}
_BINARY: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "floor_div": np.floor_divide,
    "mod": np.mod,
    "fmod": np.fmod,
    "pow": _power,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_FOLDED: dict[str, Callable[..., Any] | None] = {
    **_UNARY,
    **_BINARY,
    "select": lambda a, b, condition: np.where(condition, a, b),
}
_FOLDED_ACTIVATIONS: dict[str, Callable[[Array, float, float], Array]] = {
    "linear": lambda x, alpha, beta: alpha * x + beta,
    "pow": lambda x, alpha, beta: alpha * x**beta,
    "clip": np.clip,
    "abs": lambda x, *_: np.abs(x),
    "square": lambda x, *_: np.square(x),
    "sqrt": lambda x, *_: np.sqrt(x),
    "exp": lambda x, *_: np.exp(x),
    "log": lambda x, *_: np.log(x),
    "round": lambda x, *_: np.round(x),
}


@dataclass(frozen=True)
class Activation(Operation):
    """One of eltwise's functions of the float src0."""

    function: post_ops.Eltwise

    @property
    def folds(self) -> bool:
        return self.function.algorithm in _FOLDED_ACTIVATIONS

    def fold(self, result: Type, inputs: Mapping[str, Array]) -> Array:
        f = self.function
        return _FOLDED_ACTIVATIONS[f.algorithm](widened(inputs["src0"]), f.alpha, f.beta)

    def takes_post_ops(self, node: Node) -> bool:
        return True

    def lower(self, site: Site) -> None:
        src, f = site.places["src0"], self.function
        if site.node.post or src.dtype != site.node.dst.dtype or not src.desc.is_dense:
            _run_chain(site, [f])
        else:
            eltwise = site.planner(primitives.EltwiseForward)(
                site.target, src.desc, f.algorithm, alpha=f.alpha, beta=f.beta
            )
            site.run(eltwise, src=src)


@dataclass(frozen=True)
class Pointwise(Operation):
    """One of Elementwise's algorithms on src0 to src2, which have the rank of dst."""

    algorithm: str

    @property
    def folds(self) -> bool:
        return _FOLDED[self.algorithm] is not None

    def fold(self, result: Type, inputs: Mapping[str, Array]) -> Array:
        function = _FOLDED[self.algorithm]
        assert function is not None
        operands = list(map(widened, inputs.values()))
        if self.algorithm != "not":
            # NumPy refuses some arithmetic on booleans.
            operands = [x.astype(np.int8) if x.dtype == BOOL else x for x in operands]
        return np.asarray(function(*operands))

    def takes_post_ops(self, node: Node) -> bool:
        return is_float(node["src0"]) and self.algorithm in (*ARITHMETIC, "select")

    def lower(self, site: Site) -> None:
        dst = site.dst(_order(site))
        if not self.takes_post_ops(site.node):
            srcs = [site.desc(name) for name in site.node.inputs]
            site.run(primitives.Elementwise(site.target, srcs, self.algorithm, dst=dst))
            return
        if "src2" in site.places:
            site.places["src2"] = as_bytes(site.places["src2"])
        site.run(
            site.planner(primitives.Binary)(
                *(site.target, site.desc("src0"), site.desc("src1"), self.algorithm),
                src2=site.optional("src2"),
                dst=dst,
                post_ops=site.post_ops,
            )
        )


@dataclass(frozen=True)
class Cast(Operation):
    """src0 in the type of dst. If it `saturates`, it rounds to nearest, as Reorder does."""

    saturates: bool

    @property
    def folds(self) -> bool:
        return True

    def fold(self, result: Type, inputs: Mapping[str, Array]) -> Array:
        values = widened(inputs["src0"])
        if dtypes.name(result.dtype) == "float8_e4m3fn":
            return np.asarray(np.clip(values, -448, 448))
        if self.saturates and result.dtype.kind in "iu":
            limits = np.iinfo(result.dtype)
            whole = np.rint(np.nan_to_num(values.astype(float)))
            return np.asarray(np.clip(whole, limits.min, limits.max))
        if values.dtype.kind == "f" and result.dtype.kind in "iu":
            return _truncated(values, dtypes.S32 if np.can_cast(result.dtype, np.int32) else S64)
        return values

    def takes_post_ops(self, node: Node) -> bool:
        return dtypes.name(node["src0"].dtype) in dtypes.NAMES and (
            bool(node.post) or node.dst.dtype == dtypes.F32
        )

    def lower(self, site: Site) -> None:
        src, names = site.places["src0"], {dtypes.name(site.node.dst.dtype)}
        is_rounded = self.saturates or names <= {*dtypes.FLOAT_NAMES, *dtypes.FLOAT8_NAMES}
        names.add(dtypes.name(src.dtype))
        if site.node.post:
            _run_chain(site, [])
        elif is_rounded and names <= {*dtypes.NAMES, *dtypes.FLOAT8_NAMES}:
            site.run(primitives.Reorder(site.target, src.desc, site.dst(src.order)), src=src)
        else:
            dst = site.dst(src.order)
            site.run(primitives.Elementwise(site.target, [src.desc], "cast", dst=dst))


def unary(algorithm: str, x: Value, alpha: float | None = None, beta: float | None = None) -> Value:
    """A function of EltwiseForward or of Elementwise, or else `rsqrt` or `reciprocal`."""
    if algorithm in _POWERS:
        return unary("pow", x, 1, _POWERS[algorithm])
    if algorithm == "neg" and is_float(x):
        return unary("linear", x, -1, -0.0)
    if algorithm in _UNARY and not (algorithm == "abs" and is_float(x)):
        return _pointwise(algorithm, BOOL if algorithm.startswith("is_") else x.dtype, x)
    function = post_ops.Eltwise(algorithm, alpha, beta)
    # Exporters work out scales from shapes in float64.
    folds = x.is_constant and x.dtype.kind == "f" and Activation(function).folds
    if not is_float(x) and not folds:
        raise TypeError(f"{algorithm} takes floats; got {x.dtype}")
    return _within_rank(lambda shape, x: apply(Activation(function), shape, x.dtype, src0=x), x)


def binary(algorithm: str, a: Value | float, b: Value | float, dtype: DType | None = None) -> Value:
    """One of Elementwise's algorithms. An operand may be a number.

    Both have one type, but `ARITHMETIC` takes floats of any two, and gives `dtype` or that of the
    first tensor. Integers wrap, and `div` truncates them.
    """
    if algorithm not in _BINARY:
        raise ValueError(f"there is no binary operation {algorithm!r}")
    first = a if isinstance(a, Value) else b
    assert isinstance(first, Value)
    mixes = is_float(first) and algorithm in (*ARITHMETIC, "pow")
    x, y = (_as_value(side, dtypes.F32 if mixes else first.dtype) for side in (a, b))
    if algorithm == "pow":
        power = scalar(y)
        if is_float(x) and power is not None and math.isfinite(power):
            raised = unary("square", x) if power == 2 else unary("pow", x, 1, power)
            return cast(with_rank(raised, y.ndim), dtype or first.dtype)
        return cast(_pointwise("pow", x.dtype, x, y), dtype or first.dtype)
    if x.dtype != y.dtype and not (mixes and is_float(x) and is_float(y)):
        raise TypeError(f"{algorithm} takes operands of one type; got {x.dtype} and {y.dtype}")
    return _pointwise(algorithm, BOOL if algorithm in _COMPARISONS else dtype or first.dtype, x, y)


def where(condition: Value, a: Value, b: Value) -> Value:
    """`a` where the boolean `condition` holds, and else `b`."""
    if condition.dtype != BOOL or a.dtype != b.dtype:
        raise TypeError(
            "where takes booleans and two operands of one type; "
            f"got {condition.dtype}, {a.dtype} and {b.dtype}"
        )
    return _pointwise("select", a.dtype, a, b, condition)


def cast(x: Value, dtype: DType, *, saturate: bool = False) -> Value:
    """Into an integer, it truncates and wraps; with `saturate`, it rounds to nearest even."""
    if x.dtype == dtype:
        return x
    op = Cast(saturate and dtype.kind in "iu")
    return _within_rank(lambda shape, x: apply(op, shape, dtype, src0=x), x)


def is_float(x: Value) -> bool:
    """Whether it is f32, f16 or bf16."""
    return dtypes.name(x.dtype) in dtypes.FLOAT_NAMES


def scalar(x: Value) -> float | None:
    """The value of a constant of one element."""
    return float(x.array().item()) if x.is_constant and x.size == 1 else None


def widened(array: Array) -> Array:
    """In a type that NumPy computes in as the kernels do."""
    is_narrow = dtypes.name(array.dtype) in (*dtypes.EXTENDED_NAMES, "float16")
    return array.astype(np.float32) if is_narrow else array


def _as_value(operand: Value | float, dtype: DType) -> Value:
    return operand if isinstance(operand, Value) else constant(operand, dtype)


def _pointwise(algorithm: str, dtype: DType, *operands: Value) -> Value:
    def make(shape: Shape, *operands: Value) -> Value:
        # The kernels broadcast by themselves, and prepare a small operand only once.
        bare = [x.node["src"] if isinstance(x.node.op, Broadcast) else x for x in operands]
        kept = bare if common_shape(*(x.shape for x in bare)) == shape else operands
        inputs = {f"src{n}": x for n, x in enumerate(kept)}
        return apply(Pointwise(algorithm), shape, dtype, **inputs)

    return _within_rank(make, *operands)


def _within_rank(make: Callable[..., Value], *operands: Value) -> Value:
    """``make(shape, *operands)`` at one rank. Past the limit, like axes are joined first."""
    shape = common_shape(*(x.shape for x in operands))
    aligned = [with_rank(x, len(shape)) for x in operands]
    if len(shape) <= MAX_RANK:
        return make(shape, *aligned)
    axes = (axis for axis, n in enumerate(shape) if n != 1)
    groups = itertools.groupby(axes, key=lambda axis: [x.shape[axis] == 1 for x in aligned])
    runs = [list(run) for _, run in groups]

    def joined(shape: Shape) -> Shape:
        return tuple(math.prod(shape[axis] for axis in run) for run in runs)

    return reshape(make(joined(shape), *(reshape(x, joined(x.shape)) for x in aligned)), shape)


def _order(site: Site) -> Shape | None:
    """That of the first operand as large as dst."""
    whole = (p for p in site.places.values() if p.shape == site.node.dst.shape and all(p.strides))
    return next((place.order for place in whole), None)


def _run_chain(site: Site, first: Sequence[post_ops.PostOp]) -> None:
    """Runs `first` and the node's post-ops on src0, as post-ops of a product with 1."""
    one = site.bind("src1", constant(np.ones((1,) * site.node.dst.ndim), dtypes.F32))
    moved = {
        f"post_op_{n + len(first)}": site.places[f"post_op_{n}"]
        for n, step in enumerate(site.node.post)
        if isinstance(step, str)
    }
    dst, chain = site.dst(_order(site)), [*first, *site.post_ops]
    product = site.planner(primitives.Binary)(
        site.target, site.desc("src0"), one, "mul", dst=dst, post_ops=chain
    )
    site.run(product, **moved)
