"""The layers that a family measures, and their places in the suites."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from .operation import Operation, Shape

FLOATS = ("f32", "bf16", "f16")
DTYPES = (*FLOATS, "int8")
USUAL_DTYPES = {"cpu": ("f32",), "gpu": ("f32", "bf16")}
LAYOUTS = ("nchw", "nhwc", "nChw16c")
IMAGES = ("nchw", "nhwc")
TOKENS = ("nchw",)
# The batch of a GPU, for which the layers' shapes are written.
FULL_BATCH = 256


class Section(NamedTuple):
    """The part of a suite that comes from one kind of network."""

    order: int
    suite: str


STANDARD = Section(0, "standard")
# In this suite, each batch makes the largest tensor about 400 to 550 MB in f32.
BERT = Section(1, "networks")
LANGUAGE_MODELS = Section(2, "networks")
STABLE_DIFFUSION = Section(3, "networks")
VISION = Section(4, "networks")
# No extent is even, as in pruned and width-scaled networks and those with unpadded stems.
ODD = Section(5, "odd")
MATRIX = Section(6, "matrix")
MATRIX_RANDOM = Section(7, "matrix-random")
CONVOLUTION = Section(8, "convolution")
CONVOLUTION_RANDOM = Section(9, "convolution-random")
ATTENTION = Section(10, "attention")
ATTENTION_RANDOM = Section(11, "attention-random")
RECURRENT = Section(12, "recurrent")
RECURRENT_RANDOM = Section(13, "recurrent-random")
RANDOM = Section(14, "random")


@dataclass(frozen=True)
class Layer:
    """An operation on one shape, and the layouts and types that it is measured in.

    `usual_dtypes` are those that it runs in unasked, for each type of device that it suits.
    `batch_axis` is the extent that shrinks with the batch, if any does.
    """

    name: str
    operation: Operation
    shape: Shape
    layouts: tuple[str, ...] = IMAGES
    dtypes: tuple[str, ...] = FLOATS
    usual_dtypes: Mapping[str, tuple[str, ...]] = field(default_factory=lambda: USUAL_DTYPES)
    batch_axis: int | None = 0


def both_ways(
    name: str,
    operation: Callable[..., Operation],
    *shapes: Shape,
    layouts: tuple[str, ...] = IMAGES,
    **options: object,
) -> list[Layer]:
    """The forward and the backward layer of each shape."""
    return [
        Layer(f"{name}-{mode}", operation(mode, **options), shape, layouts)
        for shape in shapes
        for mode in ("forward", "backward")
    ]
