"""The products of steps that leave them to MatMul's kernels."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ... import dtypes
from ..._kernels.plan import Argument, KernelArgument, Launch, Scratch
from ..core.builder import Builder
from ..core.space import Operand
from ..matrix.product import transposed
from ..movement.reorder import relayout
from .network import Extents, Network
from .products import multiply
from .storage import Memory
from .views import expanded, flat, indexed, permuted, split

# A compute unit of a GPU has its hands full with so many sums.
_SUMS_EACH = 64 * 128


@dataclass(frozen=True)
class StepProduct:
    """`operand` [D, times, parts, N, depth] times `weights` [D, parts, depth, columns].

    The step's kernel adds the parts up, which saves the launch that would merge a split depth.
    """

    operand: Operand
    weights: Operand
    gates: int
    # The launches for a slot, by how far the second direction's is from it.
    _planned: dict[int, tuple[Operand, list[Launch]]] = field(default_factory=dict, compare=False)

    @classmethod
    def of(
        cls, builder: Builder, net: Network, operand: Operand, weights: Operand, sizes: Extents
    ) -> StepProduct:
        """`operand` is [D, times, N, depth], and `weights` [D, depth, columns]."""
        target, parts = builder.target, 1
        if target.has_teams and net.steps > 1:
            weights = _aligned(builder, weights)
            is_few = net.directions * net.rows * sizes.units < _SUMS_EACH * target.compute_units
            if is_few and builder.is_aligned(operand, [net.units]):
                parts = sizes.parts
        in_parts = permuted(split(operand, 3, parts), 0, 1, 3, 2, 4)
        return cls(in_parts, split(weights, 1, parts), sizes.gates)

    @property
    def count(self) -> int:
        """The sums that a unit gets."""
        return self.gates * self.weights.shape[1]

    def room(self, builder: Builder) -> Operand:
        """For the sums, as [D, count, N, units]."""
        directions, _, parts, rows, _ = self.operand.shape
        shape = directions, rows, parts * self.weights.shape[3]
        sums = Memory.of_scratch(builder).rows(dtypes.F32, *shape)
        return permuted(split(sums, 2, self.count), 0, 2, 1, 3)

    def launch(self, builder: Builder, room: Operand, slots: tuple[int, int]) -> None:
        """Each direction takes the rows in its own of `slots`."""
        src = indexed(self.operand, 1, slots[0])
        apart = slots[1] - slots[0] if src.shape[0] > 1 else 0
        if apart in self._planned:
            first, launches = self._planned[apart]
            builder.launches += [_moved(launch, first, src) for launch in launches]
            return
        direction = src.strides[0] + apart * self.operand.strides[1]
        src, start = replace(src, strides=(direction, *src.strides[1:])), len(builder.launches)
        dst = room if self.gates == 1 else expanded(flat(permuted(room, 0, 2, 1, 3), 2), 1)
        multiply(builder, dst, src, self.weights)
        self._planned[apart] = src, builder.launches[start:]


def _moved(launch: Launch, old: Operand, new: Operand) -> Launch:
    """`launch` on other rows of the same array, which are aligned alike."""
    span = sum((n - 1) * step for n, step in zip(old.shape, old.strides, strict=True))
    start, size = old.pointer.offset, old.dtype.itemsize

    def moved(arg: KernelArgument) -> KernelArgument:
        if (
            isinstance(arg, Argument | Scratch)
            and replace(arg, offset=start) == old.pointer
            and start <= arg.offset <= start + span * size
        ):
            return replace(arg, offset=arg.offset - start + new.pointer.offset)
        return arg

    return replace(launch, args=tuple(map(moved, launch.args)))


def _aligned(builder: Builder, weights: Operand) -> Operand:
    """A product would copy unaligned weights at every step."""
    is_turned = weights.strides[1] == 1
    lying = transposed(weights) if is_turned else weights
    outer = [step for n, step in zip(lying.shape[:2], lying.strides, strict=False) if n > 1]
    if lying.strides[2] == 1 and builder.is_aligned(lying, outer):
        return weights
    copy = Memory.of_scratch(builder).rows(lying.dtype, *lying.shape)
    relayout(builder, copy, lying)
    return transposed(copy) if is_turned else copy
