"""The layers that a family measures, and their places in the suites."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from .operation import Operation, Shape

DTYPES = ("f32", "bf16", "f16")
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


@dataclass(frozen=True)
class Layer:
    """An operation on one shape, and the layouts and types that it is measured in."""

    name: str
    operation: Operation
    shape: Shape
    layouts: tuple[str, ...] = IMAGES
    dtypes: tuple[str, ...] = DTYPES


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
