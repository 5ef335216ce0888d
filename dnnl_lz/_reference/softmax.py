"""Softmax and log-softmax."""

from __future__ import annotations

from typing import Any

import numpy as np

from .estimate import (
    FUNCTION,
    ROUNDING,
    SMALLEST_NORMAL,
    Array,
    Estimate,
    Estimates,
    quiet,
    summation,
    wide,
)


def _exp_error(argument: Array) -> Array:
    """The relative error of exp, whose argument is rounded by a subtraction and a change of base.

    It depends on the distance from the row's maximum alone, not on the size of the values.
    """
    return np.asarray(FUNCTION + 3 * ROUNDING * np.nan_to_num(abs(argument), posinf=0.0))


@quiet
def softmax_forward(src: Array, *, axis: int = -1, log: bool = False) -> Estimates:
    over: dict[str, Any] = {"axis": axis, "keepdims": True}
    x = wide(src)
    shifted = x - np.max(x, **over, initial=-np.inf)
    total = np.sum(np.exp(shifted), **over)
    shares = np.exp(shifted) / total
    # Partial sums may be taken about their own maxima, and rescaled by one more exponential.
    total_error = np.sum(shares * _exp_error(shifted), **over) + FUNCTION + summation(x.shape[axis])
    if log:
        error = total_error + (FUNCTION + ROUNDING) * np.log(total) + 2 * ROUNDING * abs(shifted)
        return {"dst": Estimate(shifted - np.log(total), error)}
    # A reciprocal of 2.5 ulp, and a product.
    error = shares * (_exp_error(shifted) + total_error + 6 * ROUNDING)
    return {"dst": Estimate(shares, error + np.where(np.isinf(x), 0, SMALLEST_NORMAL))}


@quiet
def softmax_backward(
    dst: Array, diff_dst: Array, *, axis: int = -1, log: bool = False
) -> Estimates:
    over: dict[str, Any] = {"axis": axis, "keepdims": True}
    y, gradient = wide(dst), wide(diff_dst)
    terms = gradient if log else gradient * y
    total = np.sum(terms, **over)
    total_error = (summation(y.shape[axis]) + ROUNDING) * np.sum(abs(terms), **over)
    shares = np.exp(y) if log else y
    direct, shared = terms, shares * total
    error = shares * total_error + 2 * ROUNDING * (abs(direct) + abs(shared))
    if log:
        error = error + _exp_error(y) * abs(shared)
    value = direct - shared if log else y * (gradient - total)
    return {"diff_src": Estimate(value, error + SMALLEST_NORMAL * (1 + abs(total)))}
