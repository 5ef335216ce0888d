"""A product's src and weights, as spirv/common/factor.h reads them."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from ... import dtypes
from ..._kernels.plan import ALIGNMENT
from ..core.builder import Builder, type_code
from ..core.contracts import Call, code
from ..core.space import Divisor, Operand, Struct
from .product import Product, steps, strides_struct, transposed

KERNEL = "matmul_rows"


class Flag(enum.IntFlag):
    """The header's FactorFlag."""

    ALONG_DEPTH = code(KERNEL, "ALONG_DEPTH")
    WHOLE = code(KERNEL, "WHOLE")
    SCALED = code(KERNEL, "SCALED")
    CENTRED = code(KERNEL, "CENTRED")
    RAGGED = code(KERNEL, "RAGGED")
    FLIPPED = code(KERNEL, "FLIPPED")
    GATHERED = code(KERNEL, "GATHERED")


@dataclass(frozen=True)
class Factor:
    """The factor `name`. Its `values` have the lines first, and then the depth.

    If it is gathered, its depth comes in runs of `run`.
    """

    name: str
    values: Operand
    flags: Flag
    layout: Struct | None
    run: int = 0

    @property
    def is_along_depth(self) -> bool:
        """Whether a vector holds depths of one line."""
        return Flag.ALONG_DEPTH in self.flags

    @property
    def is_straight(self) -> bool:
        """Whether its lines are read in whole vectors of depths."""
        return (Flag.ALONG_DEPTH | Flag.WHOLE) in self.flags

    @property
    def is_plain(self) -> bool:
        """Whether its values are multiplied as they are."""
        return not self.flags & (Flag.SCALED | Flag.CENTRED | Flag.FLIPPED)

    @property
    def shift(self) -> int:
        """What flipping adds to each value."""
        if Flag.FLIPPED not in self.flags:
            return 0
        return -128 if self.values.dtype == dtypes.U8 else 128

    @property
    def call(self) -> Call:
        """Its constant, its member of the Params and its pointer."""
        traits = type_code(self.values.dtype) | self.flags
        return Call({self.name.upper(): traits}, {self.name: self.layout}, {self.name: self.values})


def taken_on_loading(product: Product, option: str) -> bool:
    """Whether a factor's scales or zero points apply to its values, and not to the sums."""
    is_zero_point = option.endswith("zero_points") and not option.startswith("dst")
    return option in product.groups or (is_zero_point and not product.arithmetic.is_integer)


def factor(
    builder: Builder,
    product: Product,
    name: str,
    *,
    along_depth: bool | None = None,
    stored_as: dtypes.DType | None = None,
) -> Factor:
    """By default it is read as it lies. Bytes of another type than `stored_as` are flipped."""

    def by_lines(tensor: Operand) -> Operand:
        return transposed(tensor) if name == "weights" else tensor

    values = by_lines(product.tensors[name])
    if along_depth is None:
        along_depth = _lies_along_depth(values)
    flags = Flag.ALONG_DEPTH * along_depth | Flag.WHOLE * _is_whole(builder, values, along_depth)
    if stored_as is not None and stored_as != values.dtype:
        flags |= Flag.FLIPPED
    layout: dict[str, object] = {"values": strides_struct(values), "span": values.span}
    for member, flag in (("scales", Flag.SCALED), ("zero_points", Flag.CENTRED)):
        option, layout[member] = f"{name}_{member}", None
        if option in product.tensors and taken_on_loading(product, option):
            group = product.groups.get(option, builder.width)
            flags |= flag | Flag.RAGGED * (group % builder.width != 0)
            strides = strides_struct(by_lines(product.tensors[option]))
            layout[member] = {"strides": strides, "group": Divisor(group)}
    return Factor(name, values, Flag(flags), layout)


def _lies_along_depth(values: Operand) -> bool:
    lines, depth = values.shape[-2:]
    line_step, depth_step = steps(values)[-2:]
    if 1 in (lines, depth):
        return lines == 1
    return depth_step == 1 or (line_step != 1 and depth_step <= line_step)


def _is_whole(builder: Builder, values: Operand, along_depth: bool) -> bool:
    others = list(steps(values))
    axis = -1 if along_depth else -2
    if others.pop(axis) != 1 and values.shape[axis] > 1:
        return False
    bits = dtypes.bits(values.dtype)
    if builder.target.has_simd:
        return all(step * bits % 8 == 0 for step in others)
    return builder.aligned_lanes(values, others) * bits == 8 * ALIGNMENT
