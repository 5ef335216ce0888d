"""Cuts along the batch, for GPU kernels that take each image by itself."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from ..._kernels.plan import ALIGNMENT
from .builder import Builder
from .space import Operand, even_part, round_up


def batch_parts(
    builder: Builder, tensors: Sequence[Operand], multiple: int = 1
) -> Iterator[Sequence[Operand]]:
    """Parts of `tensors` to plan one by one. Meanwhile indices are narrow, if the parts allow.

    All but the last are a `multiple` of images, if the tensors are large enough to repay a launch.
    """
    batch = tensors[0].shape[0]
    if not builder.target.has_teams or not any(map(builder.is_large, tensors)):
        yield tensors
        return
    most = batch
    # A multiple of ALIGNMENT images keeps the next part aligned, whatever the type.
    while most > ALIGNMENT and builder.needs_wide(t.sliced(0, 0, most) for t in tensors):
        most = round_up(even_part(batch, most // 2), ALIGNMENT)
    if builder.needs_wide(t.sliced(0, 0, most) for t in tensors):
        yield tensors
        return
    cuts = sorted({*range(0, batch, most), batch - batch % multiple, batch})
    with builder.narrowed():
        for start, stop in pairwise(cuts):
            yield [tensor.sliced(0, start, stop) for tensor in tensors]


def planes_as_images(builder: Builder, tensors: Sequence[Operand]) -> Sequence[Operand]:
    """With one channel, for a GPU kernel that takes each plane by itself and has images in lanes.

    Its vectors then depend less on the batch. Tensors whose planes interleave stay as they are.
    """
    if not builder.target.has_teams or not all(map(_is_planar, tensors)):
        return tensors
    planes = math.prod(tensors[0].shape[:2])
    return [
        replace(t, shape=(planes, 1, *t.shape[2:]), strides=(t.strides[1], *t.strides[1:]))
        for t in tensors
    ]


def _is_planar(tensor: Operand) -> bool:
    (images, channels, *plane), (image_step, step, *_) = tensor.shape, tensor.strides
    is_even = images == 1 or image_step == channels * step
    return tensor.block == 1 and channels > 1 and is_even and step >= math.prod(plane) > 1
