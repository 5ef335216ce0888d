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
from .base import Primitive, check_desc, check_unblocked, float_like, result_desc, writable_like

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


class LayerPrimitive(PackingPrimitive):
    """One that has backward passes if it `_is_linear`. Those take `_weights`, never packed."""

    _weights: MemoryDesc
    _is_linear: bool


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


def default_type(arithmetic: Arithmetic, options: Mapping[str, MemoryDesc]) -> dtypes.DType:
    """That of dst: a float src's type, s32 for sums that stay integers, and else f32."""
    stays_integer = arithmetic.is_integer and all(
        desc.dtype.kind in "iu" for desc in options.values()
    )
    is_float = dtypes.name(arithmetic.src) in dtypes.FLOAT_NAMES
    return arithmetic.src if is_float else dtypes.S32 if stays_integer else dtypes.F32


def product_desc(
    arithmetic: Arithmetic,
    shape: tuple[int, ...],
    options: Mapping[str, MemoryDesc],
    dst: Any,
    dst_dtype: npt.DTypeLike | None,
    types: Sequence[str],
) -> MemoryDesc:
    """By default plain, and of the `default_type`."""
    model = MemoryDesc(shape, default_type(arithmetic, options))
    return check_unblocked("dst", result_desc(model, shape, dst, dst_dtype, types))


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


def check_differentiable(forward: LayerPrimitive) -> None:
    """Refuses a forward that has no backward pass."""
    if not forward._is_linear:
        raise ValueError(
            "forward must have no post-ops, scales or zero points to have a backward pass"
        )
    for name, desc in {**forward.inputs, **forward.outputs}.items():
        check_desc(f"{name} of forward", desc, dtypes.FLOAT_NAMES)


def parameter_gradients(
    forward: LayerPrimitive, diff_weights_dtype: npt.DTypeLike | None
) -> dict[str, MemoryDesc]:
    """The outputs of the pass that gives the gradients of the weights and the bias."""
    dtype = None
    if diff_weights_dtype is not None:
        dtype = dtypes.as_dtype(diff_weights_dtype, "diff_weights_dtype", dtypes.FLOAT_NAMES)
    return {
        f"diff_{name}": float_like(writable_like(desc), dtype)
        for name, desc in (("weights", forward._weights), ("bias", forward.inputs.get("bias")))
        if desc is not None
    }
