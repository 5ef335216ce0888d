"""What the matrix products share: the checks of their types and options, and packed weights."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy.typing as npt

from .. import dtypes
from .._base import checks
from .._kernels.target import Target
from .._planning.core.builder import Builder
from .._planning.core.post_op_chain import check_broadcast
from .._planning.matrix.product import MATHS, Arithmetic
from .._planning.matrix.tiling import MAX_INTEGER_DEPTH
from .._runtime.memory import Memory
from ..engine import Engine
from ..memory_desc import MemoryDesc
from .base import Primitive, check_desc, result_desc

SRC_TYPES = (*dtypes.FLOAT_NAMES, *dtypes.BYTE_NAMES)


class PackingPrimitive(Primitive):
    """A product whose weights can be laid out ahead."""

    # The weights as they were described, and the plan that packs them.
    _packing: tuple[MemoryDesc, Callable[[Builder], None]] | None = None
    _packer: Primitive | None = None

    def pack(self, weights: Memory) -> Memory:
        """`weights`, as the constructor was told of them, in the layout of ``inputs["weights"]``.

        The result suits any number of rows on this engine, and is no format to store.
        """
        if self._packing is None:
            raise ValueError("pack needs a primitive that was made with packed=True")
        if self.engine is None:
            raise ValueError("pack needs an engine; give this primitive one with dnnl_lz.build")
        self._packer = self._packer or PackWeights(
            self.engine, *self._packing, self.inputs["weights"]
        )
        return self._packer(weights=weights).packed


class PackWeights(Primitive):
    """The work of `pack`, under a name that reads well in a profile."""

    def __init__(
        self,
        home: Engine | Target,
        weights: MemoryDesc,
        plan: Callable[[Builder], None],
        packed: MemoryDesc,
    ) -> None:
        self._set_up(home, [("pack", plan)], {"weights": weights}, {"packed": packed})


def check_unblocked(name: str, desc: MemoryDesc) -> MemoryDesc:
    """`desc`, if strides alone describe it."""
    if desc.block > 1:
        raise ValueError(f"{name} must not have a blocked layout; got {desc.layout!r}")
    return desc


def check_arithmetic(
    src: MemoryDesc, weights: MemoryDesc, depth: int, grouped: Sequence[str], math: Any
) -> Arithmetic:
    """How the sums of those factors are taken."""
    math = checks.choice("math", "strict" if math is None else math, MATHS)
    if (
        dtypes.name(src.dtype) in dtypes.BYTE_NAMES
        and dtypes.name(weights.dtype) not in dtypes.BYTE_NAMES
    ):
        raise TypeError(
            f"weights must be int8 or uint8 beside a src of {src.dtype}; got {weights.dtype}"
        )
    arithmetic = Arithmetic(src.dtype, weights.dtype, frozenset(grouped), math)
    if arithmetic.is_integer and depth > MAX_INTEGER_DEPTH:
        raise ValueError(f"a product of integers sums up to {MAX_INTEGER_DEPTH} terms; got {depth}")
    return arithmetic


def product_desc(
    arithmetic: Arithmetic,
    shape: tuple[int, ...],
    options: Mapping[str, MemoryDesc],
    dst: Any,
    dst_dtype: npt.DTypeLike | None,
    types: Sequence[str],
) -> MemoryDesc:
    """By default plain: a float src's type, s32 for sums that stay integers, and else f32."""
    stays_integer = arithmetic.is_integer and all(
        desc.dtype.kind in "iu" for desc in options.values()
    )
    is_float = dtypes.name(arithmetic.src) in dtypes.FLOAT_NAMES
    dtype = arithmetic.src if is_float else dtypes.S32 if stays_integer else dtypes.F32
    return check_unblocked(
        "dst", result_desc(MemoryDesc(shape, dtype), shape, dst, dst_dtype, types)
    )


def given_options(**options: MemoryDesc | None) -> dict[str, MemoryDesc]:
    """The bias, the scales and the zero points that are given, if they have their types."""
    types = {"bias": dtypes.NAMES, "scales": ("float32",), "points": ("int32",)}
    return {
        name: check_unblocked(name, check_desc(name, desc, types[name.rpartition("_")[2]]))
        for name, desc in options.items()
        if desc is not None
    }


def check_quantization(
    name: str, desc: MemoryDesc, dtype: dtypes.DType, shape: tuple[int, ...]
) -> None:
    """Refuses scales or zero points that do not suit a tensor of `dtype` and `shape`."""
    if desc.size != 1:
        check_broadcast(name, desc, shape)
    if name.endswith("zero_points") and "int" not in dtypes.name(dtype):
        raise ValueError(f"{name} needs integer {name.partition('_')[0]}; got {dtype}")
