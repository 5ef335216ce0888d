"""Product: a batch of matrix products, as every implementation is given it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ... import dtypes
from ..core.post_op_chain import PostOpChain
from ..core.space import Dim, Operand, Struct, axis_of, round_up

MATHS = ("strict", "tf32", "bf16")
FACTORS = ("src", "weights")
# Where the depth is among the last two axes of a factor, and of its scales and zero points.
DEPTH_AXIS = {"src": -1, "weights": -2}

_OTHER = {"src": "weights", "weights": "src", "row": "column", "column": "row"}


@dataclass(frozen=True)
class Arithmetic:
    """What the types and options decide, whatever the sizes.

    `grouped` names the scales and zero points that change along the depth.
    """

    src: dtypes.DType
    weights: dtypes.DType
    grouped: frozenset[str] = frozenset()
    math: str = "strict"

    @property
    def is_integer(self) -> bool:
        """Whether the sums are exact."""
        return not self.grouped and self._names <= set(dtypes.BYTE_NAMES)

    @property
    def operand(self) -> str:
        """The narrowest kind in which to multiply: int, bf16, f16, tf32 or f32."""
        if self.is_integer:
            return "int"
        floats = self._names & set(dtypes.FLOAT_NAMES)
        has_floats = floats or self._names & set(dtypes.FLOAT8_NAMES)
        if has_floats and floats <= {"bfloat16"}:
            return "bf16"
        if floats == {"float16"}:
            # Scales could take values out of its range, and tf32 has the same digits.
            return "tf32" if self.grouped else "f16"
        return "f32" if self.math == "strict" else self.math

    @property
    def _names(self) -> set[str]:
        return {dtypes.name(self.src), dtypes.name(self.weights)}


@dataclass(frozen=True)
class Product:
    """`tensors` holds src, weights, dst and the options, by the arguments' names.

    All have the same batch axes, then two more, and broadcast where their extent is 1. `groups`
    gives the depths for which each value of a grouped option holds. `dims` walk the argument dst,
    and so the operands of `chain`, in the order of this dst. `panels` are the weights as they are
    stored, if matmul_pack laid them out. `chain_copies` stand in for inputs of `chain`.
    The epilogue takes no more than `most_lanes` at once.
    """

    tensors: Mapping[str, Operand]
    groups: Mapping[str, int]
    chain: PostOpChain
    dims: tuple[Dim, ...]
    math: str = "strict"
    panels: Operand | None = None
    chain_copies: Mapping[str, Operand] = field(default_factory=dict)
    most_lanes: int | None = None

    @property
    def batch(self) -> tuple[int, ...]:
        """The extents of the batch axes."""
        return self.tensors["dst"].shape[:-2]

    @property
    def batches(self) -> int:
        """The number of products."""
        return math.prod(self.batch)

    @property
    def rows(self) -> int:
        """M."""
        return self.tensors["dst"].shape[-2]

    @property
    def columns(self) -> int:
        """N."""
        return self.tensors["dst"].shape[-1]

    @property
    def depth(self) -> int:
        """K."""
        return self.tensors["src"].shape[-1]

    @property
    def arithmetic(self) -> Arithmetic:
        """How its sums are taken."""
        src, weights = (self.tensors[name].dtype for name in FACTORS)
        return Arithmetic(src, weights, frozenset(self.groups), self.math)

    @property
    def nbytes(self) -> int:
        """The bytes of all its tensors."""
        return sum(t.size * dtypes.bits(t.dtype) // 8 for t in self.tensors.values())

    def padded_size(self, lanes: int) -> int:
        """The number of sums, if each row that is stored has whole vectors of `lanes`."""
        return self.batches * self.rows * round_up(self.columns, lanes)

    def with_tensors(self, **tensors: Operand) -> Product:
        """This product, with more or other tensors."""
        return replace(self, tensors={**self.tensors, **tensors})

    def transposed(self) -> Product:
        """The same work as the product of the transposed weights and the transposed src."""
        tensors = {_counterpart(name): transposed(t) for name, t in self.tensors.items()}
        groups = {_counterpart(name): size for name, size in self.groups.items()}
        # Batch axes may have become rows, which the columns now have to pass.
        count, rows = len(self.dims) - 1, 1
        while count and rows < self.rows:
            count -= 1
            rows *= self.dims[count].extent
        dims = (*self.dims[:count], self.dims[-1], *self.dims[count:-1])
        return replace(self, tensors=tensors, groups=groups, dims=dims)

    def simplified(self) -> Product:
        """Without batch axes of extent 1, and with those that share their weights as more rows."""
        kept = [axis for axis, extent in enumerate(self.batch) if extent != 1]
        tensors = {name: _with_axes(t, [*kept, -2, -1]) for name, t in self.tensors.items()}
        while len(tensors["dst"].shape) > 2:
            extents = tensors["dst"].shape[-3:-1]
            folded = {name: _folded(name, t, extents) for name, t in tensors.items()}
            if not all(folded.values()):
                break
            tensors = {name: t for name, t in folded.items() if t}
        return replace(self, tensors=tensors)

    def shape_struct(self) -> Struct:
        """The Shape of spirv/common/product.h."""
        batch = [axis_of(extent) for extent in reversed(self.batch)]
        return {"rows": self.rows, "columns": self.columns, "depth": self.depth, "batch": batch}


def steps(tensor: Operand) -> tuple[int, ...]:
    """Its strides, with 0 where it broadcasts."""
    return tuple(step if n > 1 else 0 for n, step in zip(tensor.shape, tensor.strides, strict=True))


def strides_struct(tensor: Operand | None) -> Struct | None:
    """The Strides of spirv/common/product.h."""
    if tensor is None:
        return None
    *batch, row, column = steps(tensor)
    return {"batch": batch[::-1], "row": row, "column": column}


def transposed(tensor: Operand) -> Operand:
    """With its last two axes swapped."""
    return _with_axes(tensor, [*range(len(tensor.shape) - 2), -1, -2])


def with_rank(tensor: Operand, rank: int) -> Operand:
    """With as many axes of extent 1 in front as make up `rank`. One element fits any rank."""
    shape, strides = ((), ()) if tensor.size == 1 else (tensor.shape, tensor.strides)
    missing = rank - len(shape)
    return replace(tensor, shape=(1,) * missing + shape, strides=(0,) * missing + strides)


def _counterpart(name: str) -> str:
    owner, bar, rest = name.partition("_")
    return _OTHER.get(owner, owner) + bar + rest


def _with_axes(tensor: Operand, axes: list[int]) -> Operand:
    shape, strides = (tuple(part[axis] for axis in axes) for part in (tensor.shape, tensor.strides))
    return replace(tensor, shape=shape, strides=strides)


def _folded(name: str, tensor: Operand, extents: tuple[int, ...]) -> Operand | None:
    """`tensor` with its last batch axis merged into the rows, which have those `extents` in dst."""
    *outer, count, rows, columns = tensor.shape
    *outer_steps, step, row_step, column_step = steps(tensor)
    if count == 1 and (rows == 1 or name.startswith("weights")):
        merged = row_step
    elif name.startswith("weights") or (count, rows) != extents:
        return None
    elif rows == 1 or step == rows * row_step:
        merged = step if rows == 1 else row_step
    else:
        return None
    shape, strides = (*outer, count * rows, columns), (*outer_steps, merged, column_step)
    return replace(tensor, shape=shape, strides=strides)
