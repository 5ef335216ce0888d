"""Reductions."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from .estimate import (
    FUNCTION,
    ROUNDING,
    SMALLEST_NORMAL,
    Array,
    Estimate,
    Estimates,
    parameter,
    quiet,
    summation,
    wide,
)

NORMS = ("norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum")
ALGORITHMS = ("sum", "mean", "max", "min", "mul", *NORMS)


def _norm(
    x: Array, algorithm: str, over: dict[str, Any], count: int, p: float, eps: float
) -> Estimate:
    # Even float64 overflows at a high order, so a root is taken in units of the largest term.
    unit: Any = 1.0
    if "power_p" not in algorithm:
        unit = np.max(abs(x), **over, initial=abs(eps) ** (1 / p), where=np.isfinite(x))
        unit = np.where(unit > 0, unit, 1.0)
        eps = np.sign(eps) * (abs(eps) ** (1 / p) / unit) ** p
    total = np.sum(abs(x / unit) ** p, **over)
    total = np.maximum(total, eps) if algorithm.endswith("max") else total + eps
    power_error = 0 if p in (1, 2) else FUNCTION
    relative = summation(count) + 2 * ROUNDING + power_error
    if "power_p" in algorithm:
        return Estimate(total, relative * total + count * 2 * ROUNDING * SMALLEST_NORMAL)
    root = total ** (1 / p)
    # The exponent 1 / p is rounded too, which matters in proportion to the root's logarithm.
    exponent_error = ROUNDING * abs(np.log(root)) if power_error else 0
    return Estimate(
        root * unit, (relative / p + 2 * ROUNDING + power_error + exponent_error) * root * unit
    )


@quiet
def reduction(
    src: Array,
    algorithm: str,
    *,
    axes: Iterable[int] | None = None,
    p: float = 2.0,
    eps: float = 0.0,
) -> Estimates:
    x = wide(src)
    axes = tuple(range(x.ndim)) if axes is None else tuple(axes)
    over: dict[str, Any] = {"axis": axes, "keepdims": True}
    count = math.prod(x.shape[axis] for axis in axes)
    if algorithm in NORMS:
        return {"dst": _norm(x, algorithm, over, count, parameter(p), parameter(eps))}
    if algorithm in ("max", "min"):
        return {"dst": Estimate(getattr(np, algorithm)(x, **over))}
    if algorithm == "mul":
        mantissas, exponents = np.frexp(x)
        # Around 1 instead of 0.75, the mantissas' product stays within the range of float64.
        lifted = abs(mantissas) < 0.5**0.5
        product = np.ldexp(
            np.prod(mantissas * (1 + lifted), **over), np.sum(exponents - lifted, **over)
        )
        # Each factor other than a power of two rounds once, in any order.
        inexact = np.sum(abs(np.frexp(x)[0]) != 0.5, **over)
        return {"dst": Estimate(product, inexact * ROUNDING * abs(product))}
    total, error = np.sum(x, **over), summation(count) * np.sum(abs(x), **over)
    if algorithm == "mean":
        total, error = total / np.float64(count), (error + 2 * ROUNDING * abs(total)) / count
    return {"dst": Estimate(total, error)}
