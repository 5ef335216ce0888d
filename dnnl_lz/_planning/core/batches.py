"""Cuts along the batch, for GPU kernels that take each image by itself."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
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
