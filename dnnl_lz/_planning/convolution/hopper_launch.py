"""Launches of spirv/ops/convolution_wgmma.cl: implicit products that Hopper copies in bulk."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ..core.builder import Unsuitable
from ..core.contracts import Call, Value
from ..core.space import Operand, axis_of, round_up
from ..matrix.factors import Factor, Flag
from ..matrix.hopper_loop import Slice, arrange, step_for
from ..matrix.product import FACTORS
from ..matrix.tensor_maps import NO_MAP, batch_strides, tensor_map
from ..matrix.tiling import launch_product
from . import views
from .gathered import Digit, Gathered, extent_of
from .hopper_maps import Matrices, Windows, has_whole_pixels
from .loop import Launch, Loop, Result
from .problem import Convolution

KERNEL = "convolution_wgmma"


@dataclass(frozen=True)
class HopperLoop(Loop):
    """In a gradient of the weights, the windows' pixels are the depth.

    One that `joins_groups` multiplies only the squares on the diagonal of each tap's weights.
    """

    joins_groups: bool = False

    @property
    def longest_step(self) -> int:
        """In elements."""
        return self.builder.limit(KERNEL, "MAX_STEP_BYTES") // self.arithmetic.src.itemsize

    def padded_run(self, channels: int) -> int:
        return round_up(channels, self.longest_step)

    def copy_bytes(self, image: Operand) -> int:
        if not image.size or has_whole_pixels(self.builder, views.by_groups(image, 1, 1)):
            return 0
        return image.nbytes // image.shape[1] * round_up(image.shape[1], self.width)

    def wants_channels_last(self, problem: Convolution) -> bool:
        return self.joins_groups or super().wants_channels_last(problem)

    def reads_quickly(self, tensor: Operand, uses: Iterable[Gathered], *, is_image: bool) -> bool:
        if is_image:
            return has_whole_pixels(self.builder, tensor)
        return all(self._matrices(use) or self._matrices(_with_joined_classes(use)) for use in uses)

    def repays_copy(self, channels: int, reuse: int, *, is_image: bool) -> bool:
        return True

    def multiply(
        self, windows: Gathered, channels: Gathered, result: Result, panels: Operand | None = None
    ) -> None:
        """With each tap's channels padded to whole boxes."""
        if not extent_of(windows.depth):
            raise Unsuitable("some outputs lie where no window reaches")
        groups, count = windows.values.shape[1:3]
        length = self._box_length(windows)
        if windows.is_along_depth:
            # A box would take in the next group's channels, and multiply their NaN by 0.
            if groups > 1 and count % length:
                raise Unsuitable(f"a group has {count} channels, which is no multiple of {length}")
            windows = replace(windows, depth=_padded(windows.depth, length))
            channels = replace(channels, depth=_padded(channels.depth, length))
        elif self.arithmetic.src.itemsize != 2:
            raise Unsuitable(f"the gradient is taken in {self.arithmetic.src}, not in 16 bits")
        else:
            windows = replace(windows, lines=_padded(windows.lines, length))
        super().multiply(windows, channels, result, panels)

    def _takes(self, channels: Gathered) -> bool:
        return not self.joins_groups and self._matrices(channels) is not None

    def _oriented(self, matrix: Gathered) -> Gathered:
        return matrix

    def _lanes_for(self, run: int) -> int:
        return self.builder.width

    def _start(self, launch: Launch) -> None:
        builder, windows, product = self.builder, launch.windows, launch.product
        is_gradient, count = not windows.is_along_depth, windows.values.shape[2]
        other = Matrices.of(builder, launch.channels, has_taps=not is_gradient)
        if other is None:
            raise Unsuitable("the rows of the weights or of diff_dst do not start on 16 bytes")
        if self.joins_groups and not launch.has_windows_first:
            raise Unsuitable("dst is not channels-last, and too large for a copy that is")
        own, length = Windows.of(builder, windows, other), self._box_length(windows)
        slices = Slice(is_gradient, length < self.longest_step, True), Slice(other.is_across)
        loop = arrange(
            builder,
            KERNEL,
            launch.looped,
            launch.ordered(*slices),
            launch.looped.depth if is_gradient else count,
            product,
            may_box=not windows.lines[-1].padding,
            only_columns=count * self.joins_groups,
        )
        names, argument = launch.ordered(*FACTORS), builder.contract(KERNEL).arguments.index
        dst = product.tensors["dst"]
        members = {
            **own.members,
            "channels": axis_of(round_up(count, length)),
            "other": other.strides,
            "dst": batch_strides(dst),
        }
        maps = {
            "windows_map": own.tensor_map(argument(names[0]), loop.boxes[names[0]]),
            "other_map": other.tensor_map(argument(names[1]), loop.boxes[names[1]]),
            "dst_map": tensor_map(dst, argument("dst"), loop.boxes["dst"])
            if "dst" in loop.boxes
            else NO_MAP,
            "maps": Value("Maps", members),
        }
        flags = builder.contract(KERNEL).enums["Form"]
        form = len(own.axes) | flags["WINDOWS_FIRST"] * launch.has_windows_first
        form |= flags["JOINS_GROUPS"] * self.joins_groups
        call = launch.call + loop.call + Call({"FORM": form}, pointers=maps)
        src, weights = (
            Factor(name, values, Flag(0), None)
            for name, values in zip(FACTORS, launch.ordered(own.image, other.values), strict=True)
        )
        launch_product(
            builder, KERNEL, product, (src, weights), loop.tiling, call, loop.grid, launch.looped
        )

    def _matrices(self, weights: Gathered) -> Matrices | None:
        return Matrices.of(self.builder, weights, has_taps=True)

    def _box_length(self, windows: Gathered) -> int:
        """The channels of a box. One across the lines has at least a strip of them."""
        step = step_for(self.builder, self.arithmetic.src, windows.values.shape[2])
        return step if windows.is_along_depth else max(step, self.builder.limit(KERNEL, "STRIP"))


def _padded(digits: tuple[Digit, ...], length: int) -> tuple[Digit, ...]:
    *taps, channels = digits
    padding = round_up(channels.values, length) - channels.values if extent_of(taps) > 1 else 0
    return (*taps, channels._replace(padding=padding))


def _with_joined_classes(weights: Gathered) -> Gathered:
    """As Loop.multiply may take them: with the classes of the last axis in their lines."""
    *outer, classes, groups = weights.batch
    return replace(weights, batch=(*outer, groups), lines=(classes, *weights.lines))
