"""The two problems that all passes of convolutions and deconvolutions come down to.

Both join an image [N, C, ...], which the windows slide over, a tensor [N, O, ...] with one element
for each window, and weights [O, C / groups, ...]. Tap t of window p lies at
``p * stride + t * dilation - before`` in the image. The tensors may have any layout.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from ..core.post_op_chain import PostOpChain
from ..core.space import Operand
from ..matrix.product import Arithmetic
from ..pooling.window import Window


@dataclass(frozen=True)
class Convolution:
    """`src` is the image, and each element of `dst` the sum over a window.

    If it `is_transposed`, `dst` is the image, to which each element of `src` adds a window.
    `options` holds the bias, the scales and the zero points by the arguments' names. They have the
    rank of `dst` and broadcast to it, as do the operands of `chain`. If the weights are packed in
    a CPU's `panels`, then `weights` gives only their shape and type.
    """

    src: Operand
    weights: Operand
    dst: Operand
    windows: tuple[Window, ...]
    groups: int
    is_transposed: bool
    options: Mapping[str, Operand]
    chain: PostOpChain
    math: str
    panels: Operand | None = None

    @property
    def arithmetic(self) -> Arithmetic:
        """How its sums are taken."""
        return Arithmetic(self.src.dtype, self.weights.dtype, math=self.math)

    @property
    def taps(self) -> int:
        """The taps of a window."""
        return math.prod(window.kernel for window in self.windows)


@dataclass(frozen=True)
class WeightsGradient:
    """`diff_weights` is the sum of the windows of `image`, each times its element of `pooled`."""

    image: Operand
    pooled: Operand
    diff_weights: Operand
    windows: tuple[Window, ...]
    groups: int
    math: str

    @property
    def arithmetic(self) -> Arithmetic:
        """How its sums are taken."""
        return Arithmetic(self.pooled.dtype, self.image.dtype, math=self.math)


Problem: TypeAlias = Convolution | WeightsGradient
