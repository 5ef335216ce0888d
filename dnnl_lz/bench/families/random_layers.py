"""Every memory-bound operation of the other families, on shapes drawn from a seed."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from ..dice import Dice
from ..operation import Operation, Shape
from ..suites import IMAGES, RANDOM, TOKENS, Layer
from .batch_norm import BatchNorm
from .binary import Binary
from .concat import Concat
from .eltwise import Eltwise
from .group_norm import GroupNorm
from .layer_norm import LayerNorm
from .lrn import LRN
from .pooling import Pooling
from .prelu import PReLU
from .reduction import Reduction
from .reorder import Reorder
from .resampling import Resampling
from .shuffle import Shuffle
from .softmax import Softmax
from .sum import Sum

# Of the largest tensor: 64 KiB to 256 MiB in f32.
_ELEMENTS = 1 << 14, 1 << 26
_SIDES = (7, 8, 10, 13, 14, 16, 19, 27, 28, 32, 35, 38, 55, 56, 64, 75, 112, 128, 150, 224, 256)
# Kernel, stride and padding.
_WINDOWS = ((3, 2, 1), (2, 2, 0), (3, 1, 1), (3, 2, 0))


class _Layers:
    """Draws a layout and a shape for each operation."""

    def __init__(self, dice: Dice) -> None:
        self._dice = dice

    def image(self, name: str, operation: Operation, groups: int = 1, growth: int = 1) -> Layer:
        """The channels are a multiple of `groups`, and the result is `growth` times as large."""
        dice = self._dice
        elements = dice.count(*_ELEMENTS) // growth
        channels = groups * dice.extent(max(3 // groups, 1), min(2048, elements // 49) // groups)
        side = dice.pick([side for side in _SIDES if channels * side**2 <= elements])
        return self._layer(name, operation, elements, (channels, side, side), dice.pick(IMAGES))

    def rows(self, name: str, operation: Operation, longest: int = 32768) -> Layer:
        dice = self._dice
        elements = dice.count(*_ELEMENTS)
        length = dice.extent(16, min(longest, elements))
        tokens = dice.extent(1, min(512, elements // length))
        return self._layer(name, operation, elements, (tokens, length), *TOKENS)

    def _layer(
        self, name: str, operation: Operation, elements: int, sample: Shape, layout: str
    ) -> Layer:
        shape = (elements // math.prod(sample), *sample)
        return Layer(name, operation, shape, (layout,), batch_axis=None)


def _both_ways(draw: _Layers, dice: Dice) -> Iterator[Layer]:
    for mode in ("forward", "backward"):
        yield draw.image(f"lrn-{mode}", LRN(mode))
        for name, algorithm in (("max", "max"), ("avg", "avg_include_padding")):
            kernel, stride, _ = window = dice.pick(_WINDOWS)
            label = f"{name}-pool-{kernel}x{kernel}-by-{stride}-{mode}"
            yield draw.image(label, Pooling(mode, algorithm, *window))
            yield draw.image(f"global-{name}-pool-{mode}", Pooling(mode, algorithm))
        for algorithm in ("relu", "swish", "gelu_erf"):
            yield draw.rows(f"{algorithm.replace('_', '-')}-{mode}", Eltwise(mode, algorithm))
        yield draw.image(f"prelu-{mode}", PReLU(mode))
        yield draw.rows(f"softmax-{mode}", Softmax(mode), 262144)
        yield draw.rows(f"log-softmax-{mode}", Softmax(mode, log=True), 262144)
        yield draw.image(f"softmax-classes-{mode}", Softmax(mode, axis=1))
        yield draw.rows(f"layer-norm-{mode}", LayerNorm(mode))
        yield draw.rows(f"rms-norm-{mode}", LayerNorm(mode, rms=True))
        groups = dice.pick((8, 16, 32))
        yield draw.image(f"group-norm-{groups}-{mode}", GroupNorm(mode, groups=groups), groups)
        for algorithm in ("nearest", "linear"):
            operation = Resampling(mode, algorithm)
            yield draw.image(f"resampling-{algorithm}-{mode}", operation, growth=4)
        groups = dice.pick((2, 3, 4, 8))
        yield draw.image(f"shuffle-{groups}-{mode}", Shuffle(mode, groups), groups)


def _one_way(draw: _Layers, dice: Dice) -> Iterator[Layer]:
    for mode in ("inference", "training", "add-relu", "backward"):
        yield draw.image(f"batch-norm-{mode}", BatchNorm(mode))
    yield draw.image("reduce-mean-hw", Reduction("mean", (2, 3)))
    yield draw.image("reduce-sum-c", Reduction("sum", (1,)))
    yield draw.image("reduce-l2-n", Reduction("norm_lp_sum", (0,)))
    count = dice.pick((2, 3, 4))
    yield draw.image(f"sum-{count}", Sum(count))
    yield draw.image("reorder-layout", Reorder("layout"))
    yield draw.rows("binary-add", Binary("add"))
    yield draw.rows("binary-add-bias", Binary("add", axis=-1))
    yield draw.image("binary-mul-channel", Binary("mul", axis=1))
    layer = draw.image("concat", Concat(1), growth=2)
    channels = dice.extent(1, layer.shape[1])
    yield replace(layer, name=f"concat-{channels}", operation=Concat(channels))


def _draw(seed: int) -> list[Layer]:
    dice = Dice(seed)
    draw = _Layers(dice)
    return [*_both_ways(draw, dice), *_one_way(draw, dice)]


LAYERS = {(RANDOM, 1): _draw}
