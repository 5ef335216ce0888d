"""Inner products as matrix products: all axes but the first become one, in a shared order."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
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
from .pieces import sliced
from .product import FACTORS, Product, transposed
from .scratch import fits, halves, spare_scratch
from .tiling import exact_parts_bytes

# A copy of so few lines is cut along the features, lest the products get thin.
_FEW_LINES = 512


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
            flattening = cls(_feature_dims(tensor), layout)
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

    def read(self, builder: Builder, tensor: Operand) -> Operand:
        """`tensor` as such a matrix, by way of a copy if need be."""
        if matrix := self.view(tensor):
            return matrix
        copy = self._temporary(builder, tensor)
        relayout(builder, copy, tensor)
        return _flat(copy)

    def forward(self, rest: Forward, builder: Builder, multiply: Multiply) -> None:
        """dst = src weightsᵀ."""
        src, weights = map(builder.operand, FACTORS)
        columns = weights if rest.packing else transposed(_flat(weights))
        product = rest.product(builder, _flat(src), columns, _option_as_matrix)
        factors = [src]
        if not rest.packing:
            factors.append(weights)
        elif not product.panels:
            shape = (product.columns, *src.shape[1:])
            dense = Operand.of(weights.pointer, MemoryDesc(shape, weights.dtype, self.layout))
            factors.append(replace(dense, strides=(weights.strides[1], *dense.strides[1:])))
        self._forward(builder, multiply, product, factors)

    def backward_data(self, math: str, builder: Builder, multiply: Multiply) -> None:
        """diff_src = diff_dst weights."""
        weights, diff_dst, diff_src = map(builder.operand, ("weights", "diff_dst", "diff_src"))
        self._backward(builder, multiply, diff_dst, (weights, diff_src), math)

    def backward_weights(self, math: str, builder: Builder, multiply: Multiply) -> None:
        """diff_weights = diff_dstᵀ src, and diff_bias the sum of the rows of diff_dst."""
        src, diff_dst, result = map(builder.operand, ("src", "diff_dst", "diff_weights"))
        if result.size:
            self._backward(builder, multiply, transposed(diff_dst), (src, result), math)
        if bias := builder.optional("diff_bias"):
            row = replace(bias, shape=(1, *bias.shape), strides=(0, *bias.strides))
            sum_axes(builder, row, diff_dst, (0,))

    def _forward(
        self, builder: Builder, multiply: Multiply, product: Product, factors: Sequence[Operand]
    ) -> None:
        """`factors` are src and, unless they are in panels, the weights, with all their axes."""
        sizes = [self._copy_bytes(tensor) for tensor in factors]
        # Exact sums that need much get as much as the copies.
        needed = sum(sizes) + min(2 * exact_parts_bytes(builder, product), sum(sizes))
        axis, extents = sizes.index(max(sizes)), (product.rows, product.columns)
        may_add_up = not (product.arithmetic.is_integer or product.panels)
        is_small = 4 * product.padded_size(1) <= spare_scratch(builder) // 4
        if may_add_up and not is_small and extents[axis] == 1:
            axis = 1 - axis
        if fits(builder, needed) or (extents[axis] == 1 and not may_add_up):
            self._multiply(builder, multiply, product, factors)
        elif may_add_up and is_small and extents[axis] <= _FEW_LINES:
            self._add_up(builder, multiply, product, factors)
        else:
            for half in halves(extents[axis]):
                own = [t.sliced(0, *half) if n == axis else t for n, t in enumerate(factors)]
                self._forward(builder, multiply, sliced(builder, product, axis, *half), own)

    def _multiply(
        self, builder: Builder, multiply: Multiply, product: Product, factors: Sequence[Operand]
    ) -> None:
        with builder.temporaries():
            src, *weights = (self.read(builder, tensor) for tensor in factors)
            product = product.with_tensors(src=src)
            multiply(product.with_tensors(weights=transposed(*weights)) if weights else product)

    def _add_up(
        self, builder: Builder, multiply: Multiply, product: Product, factors: Sequence[Operand]
    ) -> None:
        """By parts of the features, whose sums so far are the bias of the next."""
        with builder.temporaries():
            total = builder.scratch(MemoryDesc(product.tensors["dst"].shape, "f32"))
            *first, (last, last_factors) = self._parts(builder, factors)
            for part, own in first:
                tensors = {n: t for n, t in product.tensors.items() if not n.startswith("dst")}
                chain = PostOpChain((), total.shape)
                bare = replace(product, tensors={**tensors, "dst": total}, chain=chain)
                part._multiply(builder, multiply, bare, own)
                product = product.with_tensors(bias=total)
            last._multiply(builder, multiply, product, last_factors)

    def _backward(
        self, builder: Builder, multiply: Multiply, src: Operand, pair: Sequence[Operand], math: str
    ) -> None:
        """The second of `pair` as the product of the matrix `src` and the first."""
        for part, (factor, result) in self._parts(builder, pair):
            with builder.temporaries():
                weights, direct = part.read(builder, factor), part.view(result)
                room = result if direct else part._temporary(builder, result)
                dst = direct or _flat(room)
                dims = (Dim(0, dst.shape[0]), Dim(1, dst.shape[1]))
                tensors = {"src": src, "weights": weights, "dst": dst}
                multiply(Product(tensors, {}, PostOpChain((), dst.shape), dims, math))
                if not direct:
                    relayout(builder, result, room)

    def _parts(
        self, builder: Builder, tensors: Sequence[Operand]
    ) -> Iterator[tuple[Flattening, Sequence[Operand]]]:
        """Parts of the features of `tensors`, whose copies fit the scratch memory."""
        shape, block = tensors[0].shape, max(tensor.block for tensor in tensors)
        # A cut within a block would have its rest zeroed as padding.
        axes = [dim.axis for dim in self.dims if shape[dim.axis] > (block if dim.axis == 1 else 1)]
        if not axes or fits(builder, sum(map(self._copy_bytes, tensors))):
            yield self, tensors
            return
        for half in halves(shape[axes[0]]):
            own = [tensor.sliced(axes[0], *half) for tensor in tensors]
            dense = Operand.of(Scratch(), MemoryDesc(own[0].shape, own[0].dtype, self.layout))
            yield from replace(self, dims=_feature_dims(dense))._parts(builder, own)

    def _copy_bytes(self, tensor: Operand) -> int:
        return 0 if self.view(tensor) else tensor.nbytes

    def _temporary(self, builder: Builder, tensor: Operand) -> Operand:
        return builder.scratch(MemoryDesc(tensor.shape, tensor.dtype, self.layout))


def _feature_dims(tensor: Operand) -> tuple[Dim, ...]:
    return tuple(dim for dim in walk(tensor) if dim.axis)


def _flat(tensor: Operand) -> Operand:
    """The matrix that `tensor` is, if it is dense."""
    features = math.prod(tensor.shape[1:])
    return Operand(tensor.pointer, tensor.dtype, (tensor.shape[0], features), (features, 1))


def _option_as_matrix(name: str, option: Operand) -> Operand:
    """Those of src and of the weights change along the first axis alone."""
    if option.size == 1 or not name.startswith(("src", "weights")):
        return option
    column = Operand(option.pointer, option.dtype, (option.shape[0], 1), (option.strides[0], 0))
    return column if name.startswith("src") else transposed(column)
