"""Launches of spirv/common/implicit.h, on the matrix loop of any target."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, TypeVar

from ... import dtypes
from ..._kernels.plan import ALIGNMENT
from ..core.builder import CPU_WIDTH, Builder
from ..core.contracts import Call, limit
from ..core.post_op_chain import PostOpChain
from ..core.space import Dim, Operand, Struct, axis_of, ceil_div, round_up
from ..matrix import blocked, tiled
from ..matrix.factors import Factor
from ..matrix.product import Arithmetic, Product, steps
from ..matrix.tiling import Tiling, launch_product
from ..pooling.window import Window
from . import views
from .gathered import KERNEL, Digit, Gathered, extent_of
from .problem import Convolution

T = TypeVar("T")

_MAX_BATCH_RANK = limit(KERNEL, "MAX_BATCH_RANK")
_NARROW = "convolution_narrow"
# On a GPU, a value that is multiplied so many times repays its copy.
_REUSE_FOR_COPY = 256
_FEWEST_CHANNELS = 4
# On a CPU, storing one value of a planar dst by itself costs as much as packing so many.
_DEEP = 7
_PANEL_COLUMNS = CPU_WIDTH * limit("matmul_blocked", "MAX_VECTORS", "cpu")


@dataclass(frozen=True)
class Result:
    """dst, the options and the operands of `chain`, by the arguments' names and of one shape.

    That has an axis for each digit of the batch, and of the lines of the two factors. `borders`
    are those of the kernel, for column sums that differ from window to window.
    """

    tensors: Mapping[str, Operand]
    chain: PostOpChain
    borders: Sequence[Struct] = ()

    @classmethod
    def bare(cls, dst: Operand) -> Result:
        """Just the sums."""
        return cls({"dst": dst}, PostOpChain((), dst.shape))

    def mapped(self, view: Callable[[Operand], Operand]) -> Result:
        """With that `view` of each tensor."""
        return replace(self, tensors={name: view(tensor) for name, tensor in self.tensors.items()})

    def product(self, src: Operand, weights: Operand, math: str) -> Product:
        """With those factors, if its last two axes are rows and columns."""
        dst, is_read = self.tensors["dst"], self.chain.inputs.__contains__
        others = {name: views.unrepeated(tensor) for name, tensor in self.tensors.items()}
        options = {name: tensor for name, tensor in others.items() if not is_read(name)}
        tensors = {**options, "src": src, "weights": weights, "dst": dst}
        dims = tuple(Dim(axis, extent) for axis, extent in enumerate(dst.shape))
        return Product(tensors, {}, self.chain, dims, math, chain_copies=others)


@dataclass(frozen=True)
class _Implicit(Product):
    """Its factors give only their types and the depth, and have `factor_bytes` in memory."""

    factor_bytes: int = 0
    # The epilogue stores each row as so many.
    runs: int = 1

    def padded_size(self, lanes: int) -> int:
        return self.batches * self.rows * self.runs * round_up(self.columns // self.runs, lanes)

    @property
    def nbytes(self) -> int:
        others = (t.nbytes for name, t in self.tensors.items() if name not in ("src", "weights"))
        return self.factor_bytes + sum(others)


class Launch(NamedTuple):
    """An implicit product as its loop sees it, `looped`, and as its epilogue does, `product`.

    `call` has the arguments that lead from one to the other.
    """

    windows: Gathered
    channels: Gathered
    has_windows_first: bool
    is_narrow: bool
    looped: Product
    product: Product
    call: Call

    def ordered(self, of_windows: T, of_channels: T) -> tuple[T, T]:
        """As those of src and of the weights."""
        return (of_windows, of_channels) if self.has_windows_first else (of_channels, of_windows)


@dataclass(frozen=True)
class Loop:
    """The loop and the unit that a plan multiplies on.

    Its vectors start a multiple of `width` into a run. It takes weights of bytes as `bytes_type`.
    If it `scatters`, the windows are the rows even beside a planar dst.
    """

    builder: Builder
    arithmetic: Arithmetic
    instruction: str | None
    kernel: str
    width: int
    bytes_type: dtypes.DType | None
    arrange: Callable[[Product, tuple[Factor, Factor]], tuple[Tiling, Call]] = field(repr=False)
    scatters: bool = field(default=False, kw_only=True)

    @classmethod
    def of(cls, builder: Builder, arithmetic: Arithmetic, instruction: str | None) -> Self:
        """That of the unit which has `instruction`, if it takes those types."""
        target, shared = builder.target, (builder, arithmetic, instruction)
        if target.has_simd:
            cpu_unit = blocked.unit_with(target, arithmetic, instruction)
            return cls(
                *shared,
                cpu_unit.kernel(target).replace("matmul", "convolution"),
                1,
                cpu_unit.bytes_type(arithmetic),
                lambda product, factors: blocked.arrange(builder, product, cpu_unit, factors),
            )
        unit, operand = tiled.unit_with(target, arithmetic, instruction)
        unit = tiled.for_gathering(unit)
        return cls(
            *shared,
            unit.kernel.replace("matmul", "convolution"),
            ALIGNMENT // operand.itemsize,
            tiled.bytes_type(operand),
            lambda product, factors: tiled.arrange(builder, product, unit, operand, factors),
        )

    def reads_quickly(self, tensor: Operand, uses: Iterable[Gathered], *, is_image: bool) -> bool:
        """Whether an image or weights suit the loop as they lie, for all their `uses`."""
        return all(self._oriented(matrix).run(self.builder, self.width) for matrix in uses)

    def padded_run(self, channels: int) -> int:
        """The depth that takes as long as a run of `channels`."""
        return round_up(channels, self.width)

    def copy_bytes(self, image: Operand) -> int:
        """Those of a copy of `image` [N, C, ...] without which it is slow, or cannot run."""
        is_planar = image.strides[1] > 1 and image.shape[1] >= CPU_WIDTH
        return image.nbytes * (self.builder.target.has_simd and is_planar)

    def wants_channels_last(self, problem: Convolution) -> bool:
        """Whether a planar dst repays a copy, as it can if its elements would be scattered."""
        stride = problem.windows[-1].stride
        if not problem.is_transposed or stride == 1:
            return False
        if self.builder.target.has_teams:
            return problem.dst.shape[1] >= CPU_WIDTH
        # On a CPU the gain is that no windows are packed, which tells beside a few channels.
        channels, outputs = (t.shape[1] // problem.groups for t in (problem.src, problem.dst))
        is_deep = problem.taps > 1 and channels * problem.taps >= _DEEP * outputs
        return is_deep and outputs <= _PANEL_COLUMNS and outputs * stride >= CPU_WIDTH

    def for_convolution(self, problem: Convolution) -> Self:
        """Itself, or one that scatters a planar dst if that is quicker than packing windows."""
        channels, outputs = (t.shape[1] // problem.groups for t in (problem.src, problem.dst))
        is_strided = problem.is_transposed and any(w.stride > 1 for w in problem.windows)
        # The windows of one panel are packed sooner than the weights would be.
        has_many = problem.dst.size > _PANEL_COLUMNS * problem.dst.shape[1]
        is_costly = has_many and has_costly_windows(channels, outputs, problem.windows)
        return replace(self, scatters=self.builder.target.has_simd and is_costly and not is_strided)

    def repays_copy(self, channels: int, reuse: int, *, is_image: bool) -> bool:
        """Whether those that do not are worth a copy, if each value is multiplied `reuse` times."""
        if self.builder.target.has_simd:
            return channels >= _FEWEST_CHANNELS
        # Without a matrix unit, there is time to load an image's values one by one.
        return reuse >= _REUSE_FOR_COPY and bool(self.instruction or not is_image)

    def multiply(
        self, windows: Gathered, channels: Gathered, result: Result, panels: Operand | None = None
    ) -> None:
        """The lines of `windows` times those of `channels`, for which `result` has one axis.

        `channels` stands for `panels`, if there are any.
        """
        joined = _with_classes_as_lines(windows, channels, result)
        if panels is None and self._takes(joined[1]):
            windows, channels, result = joined
        tensors, count = result.tensors.values(), len(windows.batch)
        last = count + len(windows.lines)
        padding = windows.lines[-1].padding
        *outer, run = (
            [*views.continuous(tensors, range(count, last - 1)), [last - 1]]
            if padding
            else views.continuous(tensors, range(count, last)) or [[]]
        )
        batch = views.continuous(tensors, [*range(count), *(a for axes in outer for a in axes)])
        if len(batch) > _MAX_BATCH_RANK:
            for n in range(windows.batch[0].values):
                part = result.mapped(lambda tensor, n=n: _at(tensor, n))  # type: ignore[misc]
                with self.builder.temporaries():
                    self.multiply(windows.at(n), channels.at(n), part, panels)
            return

        # The loop's batch and the epilogue's have one rank.
        looped_batch = [digit.values for digit in windows.batch if digit.values > 1]
        rank = max(len(batch), len(looped_batch))
        result = result.mapped(
            lambda tensor: views.joined(tensor, [*[()] * (rank - len(batch)), *batch, run, [last]])
        )
        looped_batch[:0] = [1] * (rank - len(looped_batch))
        self._launch(windows, channels, result, panels, looped_batch)

    def _launch(
        self,
        windows: Gathered,
        channels: Gathered,
        result: Result,
        panels: Operand | None,
        batch: Sequence[int],
    ) -> None:
        builder, dst = self.builder, result.tensors["dst"]
        run = dst.shape[-2] + windows.lines[-1].padding
        runs = extent_of(windows.lines) // run
        window_step, channel_step = (step or math.inf for step in steps(dst)[-2:])
        # The columns should lie side by side, but zero points and panels belong to one factor.
        may_turn = not (self.arithmetic.is_integer or panels or self.scatters)
        is_narrow = may_turn and self._is_narrow(windows, channels)
        if not is_narrow:
            windows, channels = map(self._oriented, (windows, channels))
        lanes = builder.width
        is_turned = may_turn and (is_narrow or window_step < channel_step)
        if is_turned:
            first, second, rank = channels, windows, len(dst.shape)
            result = result.mapped(lambda t: views.permuted(t, [*range(rank - 2), -1, -2]))
            lanes = self._lanes_for(run)
            cut = "RAGGED_COLUMNS" if run % lanes else "CUT_COLUMNS"
        else:
            first, second, cut = windows, channels, "CUT_ROWS"

        def with_depth(result: Result, depth: int) -> _Implicit:
            *outer, rows, columns = result.tensors["dst"].shape
            src = _shaped(first.values, (*outer, rows, depth))
            weights = _shaped(second.values, (*outer, depth, columns))
            product = result.product(src, weights, self.arithmetic.math)
            product = replace(product, panels=panels, most_lanes=lanes)
            return _Implicit(
                **vars(product), factor_bytes=first.values.nbytes + second.values.nbytes
            )

        shape = (*batch, extent_of(first.lines), extent_of(second.lines))
        looped = with_depth(result.mapped(lambda t: _shaped(t, shape)), extent_of(first.depth))
        looped = replace(looped, runs=runs if is_turned else 1)
        builder.count_to(max(*shape, looped.depth))
        product = with_depth(result, math.prod(digit.values for digit in first.depth))
        call = Call(
            {"CUT": cut if runs > 1 else "UNCUT", "BORDER_COUNT": len(result.borders)},
            {
                "result": product.shape_struct(),
                "run": axis_of(run),
                "runs": runs,
                "borders": list(result.borders),
            },
        )
        self._start(Launch(windows, channels, not is_turned, is_narrow, looped, product, call))

    def _start(self, launch: Launch) -> None:
        builder, looped = self.builder, launch.looped
        first, second = launch.ordered(launch.windows, launch.channels)
        factors = (
            first.factor(builder, "src", self.width),
            second.factor(builder, "weights", self.width, self.bytes_type),
        )
        tiling, own = (
            _narrow_tiling(builder, looped) if launch.is_narrow else self.arrange(looped, factors)
        )
        if launch.call.constants["BORDER_COUNT"]:
            # The kernel that merges parts knows no borders.
            tiling = replace(tiling, depth=tiling.depth * tiling.parts(looped))
        kernel = _NARROW if launch.is_narrow else self.kernel
        launch_product(
            builder, kernel, launch.product, factors, tiling, own + launch.call, looped=looped
        )

    def _takes(self, channels: Gathered) -> bool:
        """Whether it can read that factor."""
        return True

    def _oriented(self, matrix: Gathered) -> Gathered:
        return matrix.oriented(self.builder, self.width)

    def _lanes_for(self, run: int) -> int:
        """Those of the epilogue, for columns in runs of `run`."""
        lanes = self.builder.width
        is_halved = self.builder.target.has_teams and math.gcd(run, lanes) == lanes // 2
        return lanes // 2 if is_halved else lanes

    def _is_narrow(self, windows: Gathered, channels: Gathered) -> bool:
        """Whether a CPU does better with lanes along the depth than with panels."""
        builder = self.builder
        if not builder.target.has_simd or self.instruction or not windows.is_along_depth:
            return False
        is_few = extent_of(channels.lines) <= builder.limit(_NARROW, "MAX_ROWS")
        return is_few and windows.run(builder, self.width) >= CPU_WIDTH


def has_costly_windows(channels: int, outputs: int, windows: Sequence[Window]) -> bool:
    """Whether a CPU takes longer to pack them as columns than to scatter a planar dst."""
    taps = math.prod(window.kernel for window in windows)
    overlap = any(window.kernel > window.stride for window in windows)
    is_wide = min(channels, outputs) >= CPU_WIDTH
    return overlap and is_wide and channels * taps >= _DEEP * outputs


def _with_classes_as_lines(
    windows: Gathered, channels: Gathered, result: Result
) -> tuple[Gathered, Gathered, Result]:
    """Classes read the same windows, so those of the last axis may lengthen the channels' lines.

    If the result does not allow that, they change places with channels that are fewer.
    """
    axis, tensors = len(channels.batch) - 2, result.tensors.values()
    if axis < 0 or len(channels.lines) > 1 or (classes := channels.batch[axis]).values == 1:
        return windows, channels, result
    (own,), last = channels.lines, len(result.tensors["dst"].shape) - 1
    lines: tuple[Digit, ...]
    runs: list[list[int]] = [[n] for n in range(last + 1)]
    if len(both := views.continuous(tensors, (axis, last))) == 1:
        rest, lines, runs[axis], runs[last] = Digit(1, 0), (classes, own), [], both[0]
    elif own.values < min(classes.values, CPU_WIDTH):
        rest, lines, runs[axis], runs[last] = own, (classes,), [last], [axis]
    else:
        return windows, channels, result

    def batch(matrix: Gathered, digit: Digit) -> tuple[Digit, ...]:
        return (*matrix.batch[:axis], digit, matrix.batch[-1])

    return (
        replace(windows, batch=batch(windows, Digit(rest.values, 0))),
        replace(channels, batch=batch(channels, rest), lines=lines),
        result.mapped(lambda tensor: views.joined(tensor, runs)),
    )


def _narrow_tiling(builder: Builder, product: Product) -> tuple[Tiling, Call]:
    """What spirv/loops/cpu/narrow_loop.h takes."""
    each = ceil_div(product.batches * product.columns, builder.target.compute_units)
    columns = min(round_up(each, CPU_WIDTH), builder.limit(_NARROW, "MAX_COLUMNS"))
    return Tiling.of(product, product.rows, columns, 1, 1), Call({"ROWS": product.rows})


def _at(tensor: Operand, index: int) -> Operand:
    (_, step), *others = views.axes_of(tensor)
    return views.with_axes(tensor, others, index * step)


def _shaped(tensor: Operand, shape: tuple[int, ...]) -> Operand:
    """Only the shape and the type of this mean anything."""
    return replace(tensor, shape=shape, strides=(0,) * len(shape))
