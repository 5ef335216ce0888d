"""What the host knows of spirv/common/range.h."""

from __future__ import annotations

from ... import dtypes
from .contracts import usual_contract
from .space import Operand

HEADROOM = usual_contract("layer_norm_backward").limits["HEADROOM"]


def has_wide_range(*tensors: Operand | None) -> bool:
    """Whether sums of products of these tensors can leave the range of float32."""
    return any(dtypes.name(t.dtype) in ("float32", "bfloat16") for t in tensors if t)


def shares_of(count: int) -> tuple[float, float]:
    """A power of two that brings a sum of `count` terms into their range, and its mean's factor."""
    whole = 1 << (count - 1).bit_length()
    return 1 / whole, whole / count
