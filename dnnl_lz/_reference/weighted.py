"""Sum and reorder: element-wise linear maps."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from .estimate import ROUNDING, Array, Estimate, Estimates, parameter, quiet, wide
from .post_ops import line


@quiet
def weighted_sum(srcs: Sequence[Array], scales: Sequence[float] | None = None) -> Estimates:
    scales = [1.0] * len(srcs) if scales is None else scales
    terms = [line(wide(src), parameter(scale), 0) for scale, src in zip(scales, srcs, strict=True)]
    error = (len(terms) + 1) * ROUNDING * sum(abs(term) for term in terms)
    return {"dst": Estimate(wide(sum(terms)), error)}


@quiet
def reorder(
    src: Array,
    dst_dtype: npt.DTypeLike,
    dst: Array | None = None,
    sum_scale: float | None = None,
    **quantization: Array,
) -> Estimates:
    """`dst` is what the destination held, and counts only with a `sum_scale`."""
    if not quantization and sum_scale is None:
        return {"dst": Estimate(wide(src if src.dtype == dst_dtype else src.astype(np.float32)))}

    def option(name: str, default: float) -> Array:
        array = wide(quantization.get(name, default))
        return array.reshape(()) if array.size == 1 else array

    dst_scale, dst_zero = option("dst_scales", 1), option("dst_zero_points", 0)
    src_scale, src_zero = option("src_scales", 1), option("src_zero_points", 0)
    total = np.where(src_scale == 0, 0.0, src_scale * (wide(src) - src_zero))
    magnitude = abs(total)
    if sum_scale:
        old = parameter(sum_scale) * (wide(np.asarray(dst)) - dst_zero)
        total, magnitude = total + old, magnitude + abs(old)
    # Up to four roundings, and a division of 2.5 ulp.
    error = ROUNDING * (9 * magnitude / abs(dst_scale) + abs(dst_zero))
    return {"dst": Estimate(total / dst_scale + dst_zero, error)}
