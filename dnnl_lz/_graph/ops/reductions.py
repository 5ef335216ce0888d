"""Reductions along any axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ... import dtypes, primitives
from ...dtypes import BOOL, S64
from ..ir import Array, Node, Shape, Type, Value, apply
from ..site import Operation, Site
from .indexing import arg_reduce, cumulative_sum, gather
from .pointwise import binary, cast, is_float, widened
from .views import checked_axis, narrow, permute, reshape

_FOLDED: dict[str, Callable[..., Array]] = {
    "sum": np.sum,
    "mean": np.mean,
    "mul": np.prod,
    "max": np.max,
    "min": np.min,
}


@dataclass(frozen=True)
class Reduction(Operation):
    """As the primitive. The axes stay, with extent 1."""

    algorithm: str
    axes: Shape
    p: float

    @property
    def folds(self) -> bool:
        return self.algorithm in _FOLDED

    def fold(self, result: Type, inputs: Mapping[str, Array]) -> Array:
        reduced, src = _FOLDED[self.algorithm], widened(inputs["src"])
        if src.dtype.kind in "iu" and src.itemsize < S64.itemsize:
            limits = np.iinfo(src.dtype)
            exact = reduced(src.astype(float), self.axes, keepdims=True)
            return np.asarray(np.clip(np.nan_to_num(exact), limits.min, limits.max))
        return reduced(src, self.axes, keepdims=True)

    def takes_post_ops(self, node: Node) -> bool:
        return is_float(node["src"])

    def lower(self, site: Site) -> None:
        dst = site.dst(site.places["src"].order)
        site.run(
            primitives.Reduction(
                site.target, site.desc("src"), dst=dst, post_ops=site.post_ops, **vars(self)
            )
        )


def reduce(
    algorithm: str, x: Value, axes: Sequence[int], *, keep: bool = True, p: float = 2
) -> Value:
    """One of Reduction's algorithms, in the type of `x`. Of booleans, "max" is any and "min" all.

    With no `axes`, each value is reduced by itself. Sums of integers wrap, and products saturate.
    """
    chosen = tuple(sorted({checked_axis(axis, x) for axis in axes}))
    kept = tuple(1 if axis in chosen else n for axis, n in enumerate(x.shape))
    shape = kept if keep else [n for axis, n in enumerate(x.shape) if axis not in chosen]
    if not chosen:
        return reshape(reduce(algorithm, reshape(x, (x.size, 1)), [1], p=p), shape)
    if x.dtype == BOOL:
        return cast(reduce(algorithm, cast(x, dtypes.U8), chosen, keep=keep), BOOL)
    if x.dtype.kind in "iu" and algorithm == "mean":
        count = math.prod(x.shape[axis] for axis in chosen)
        return cast(binary("div", reduce("sum", cast(x, S64), chosen, keep=keep), count), x.dtype)
    if x.dtype == S64 and not x.size:
        return cast(reduce(algorithm, cast(x, dtypes.S32), chosen, keep=keep), S64)
    if x.dtype.kind in "iu" and x.dtype != S64 and algorithm == "sum" and x.size:
        return cast(reduce("sum", cast(x, S64), chosen, keep=keep), x.dtype)
    if x.dtype == S64 and not x.is_constant:
        return reshape(_of_wide_integers(algorithm, x, chosen), shape)
    return reshape(apply(Reduction(algorithm, chosen, p), kept, x.dtype, src=x), shape)


def _of_wide_integers(algorithm: str, x: Value, axes: Shape) -> Value:
    """The primitive takes no int64, so these go by the kernels that do."""
    others = [axis for axis in range(x.ndim) if axis not in axes]
    rows = reshape(permute(x, [*others, *axes]), (-1, math.prod(x.shape[axis] for axis in axes)))
    if algorithm == "sum":
        return narrow(cumulative_sum(rows, 1), 1, rows.shape[1] - 1, 1)
    if algorithm in ("max", "min"):
        return gather(rows, arg_reduce(algorithm, rows, 1), 1, elements=True)
    raise TypeError(f"the reduction {algorithm!r} takes no int64")
