"""Inner products as matrix products: all axes but the first become one, in a shared order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ... import _layouts
from ..._kernels.plan import Scratch
from ...memory_desc import MemoryDesc
from ..core.builder import Builder
from ..core.post_op_chain import PostOpChain
from ..core.space import Dim, Operand, walk
from ..movement.reorder import relayout
from ..reduction.reduction import sum_axes
from .multiply import Forward, Multiply
from .product import Product, transposed


@dataclass(frozen=True)
class Flattening:
    """The order of the features: `dims`, which a tensor in `layout` has side by side."""

    dims: tuple[Dim, ...]
    layout: str

    @classmethod
    def of(cls, models: Sequence[MemoryDesc]) -> Flattening:
        """That of the first of `models` whose features are evenly spaced, or else the plain one."""
        for desc in (*models, MemoryDesc(models[0].shape, models[0].dtype)):
            tensor = Operand.of(Scratch(), desc)
            order = (0, *(axis for axis in desc._order if axis))
            layout = _layouts.spell(_layouts.Layout(order, desc.block))
            flattening = cls(tuple(dim for dim in walk(tensor) if dim.axis), layout)
            dense = Operand.of(Scratch(), MemoryDesc(desc.shape, desc.dtype, layout))
            if flattening.view(tensor) and flattening.view(dense):
                break
        return flattening

    def view(self, tensor: Operand) -> Operand | None:
        """`tensor` as a matrix with the features as its columns, if it is one."""
        shape = (tensor.shape[0], math.prod(tensor.shape[1:]))
        view = tensor.view(self.dims)
        is_cut_alike = (
            tensor.block == 1
            or tensor.block == _layouts.parse(self.layout, len(tensor.shape)).block
        )
        if tensor.size and (view.terms or tensor.has_padding or not is_cut_alike):
            return None
        return Operand(tensor.pointer, tensor.dtype, shape, (tensor.strides[0], view.step))

    def read(self, builder: Builder, name: str) -> Operand:
        """The input `name` as such a matrix, by way of a copy if need be."""
        tensor = builder.operand(name)
        if matrix := self.view(tensor):
            return matrix
        copy, matrix = self._temporary(builder, tensor)
        relayout(builder, copy, tensor)
        return matrix

    def write(
        self,
        builder: Builder,
        multiply: Multiply,
        name: str,
        src: Operand,
        weights: Operand,
        math: str,
    ) -> None:
        """The output `name` as the product of two matrices."""
        tensor = builder.operand(name)
        copy, dst = (
            (None, direct) if (direct := self.view(tensor)) else self._temporary(builder, tensor)
        )
        dims = (Dim(0, dst.shape[0]), Dim(1, dst.shape[1]))
        tensors = {"src": src, "weights": weights, "dst": dst}
        multiply(Product(tensors, {}, PostOpChain((), dst.shape), dims, math))
        if copy:
            relayout(builder, tensor, copy)

    def _temporary(self, builder: Builder, tensor: Operand) -> tuple[Operand, Operand]:
        copy = builder.scratch(MemoryDesc(tensor.shape, tensor.dtype, self.layout))
        features = math.prod(tensor.shape[1:])
        return copy, Operand(copy.pointer, copy.dtype, (tensor.shape[0], features), (features, 1))

    def forward(self, rest: Forward, builder: Builder, multiply: Multiply) -> None:
        """dst = src weightsᵀ."""
        weights = (
            builder.operand("weights")
            if rest.packing
            else transposed(self.read(builder, "weights"))
        )
        multiply(rest.product(builder, self.read(builder, "src"), weights, _option_as_matrix))

    def backward_data(self, math: str, builder: Builder, multiply: Multiply) -> None:
        """diff_src = diff_dst weights."""
        weights = self.read(builder, "weights")
        self.write(builder, multiply, "diff_src", builder.operand("diff_dst"), weights, math)

    def backward_weights(self, math: str, builder: Builder, multiply: Multiply) -> None:
        """diff_weights = diff_dstᵀ src, and diff_bias the sum of the rows of diff_dst."""
        diff_dst = builder.operand("diff_dst")
        if builder.operand("diff_weights").size:
            with builder.temporaries():
                src = self.read(builder, "src")
                self.write(builder, multiply, "diff_weights", transposed(diff_dst), src, math)
        if bias := builder.optional("diff_bias"):
            row = replace(bias, shape=(1, *bias.shape), strides=(0, *bias.strides))
            sum_axes(builder, row, diff_dst, (0,))


def _option_as_matrix(name: str, option: Operand) -> Operand:
    """Those of src and of the weights change along the first axis alone."""
    if option.size == 1 or not name.startswith(("src", "weights")):
        return option
    column = Operand(option.pointer, option.dtype, (option.shape[0], 1), (option.strides[0], 0))
    return column if name.startswith("src") else transposed(column)
