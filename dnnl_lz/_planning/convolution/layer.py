"""A convolution's or a deconvolution's three passes, and the ways to plan each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

from ..._kernels.target import Target
from ..core.builder import Builder
from ..core.planner import Implementations
from ..core.post_op_chain import PostOpChain
from ..core.space import Operand
from ..matrix import blocked, tiled
from ..matrix.product import with_rank
from ..movement.moves import zero_padding
from ..pooling.window import Window
from ..reduction.reduction import sum_axes
from . import pointwise
from .direct import direct
from .hopper import hopper, joined_groups
from .implicit import implicit
from .joined import joined_bytes
from .packing import PackedWeights
from .problem import Convolution, Problem, WeightsGradient

# It writes the elements of the result, but need not write the padding of its blocks.
Method: TypeAlias = Callable[[Builder, Problem], None]


def _methods(target: Target) -> list[tuple[str, Method]]:
    """Fastest first. Each raises Unsuitable or NotMeant for a problem that it does not take."""
    units = blocked.INSTRUCTIONS if target.has_simd else tuple(tiled.UNITS)
    is_hopper = "wgmma" in target.matrix_instructions
    return [
        *[("joined_wgmma", joined_groups)] * is_hopper,
        *[("joined", joined_bytes)] * target.has_simd,
        ("direct", direct),
        *pointwise.methods(target),
        *[("implicit_wgmma", hopper)] * is_hopper,
        *(
            (f"implicit_{name}", partial(implicit, instruction=name))
            for name in units
            if name in target.matrix_instructions
        ),
        ("implicit", partial(implicit, instruction=None)),
    ]


@dataclass(frozen=True)
class ConvolutionLayer:
    """What the passes share. The `windows` of a deconvolution slide over its dst."""

    target: Target
    windows: tuple[Window, ...]
    groups: int
    is_deconvolution: bool
    math: str

    def forward(
        self, options: Sequence[str], chain: PostOpChain, packed: PackedWeights | None
    ) -> Implementations:
        """`options` names the bias, the scales and the zero points."""

        def plan(method: Method, builder: Builder) -> None:
            problem = self._convolution(builder, "src", "dst", is_transposed=self.is_deconvolution)
            rank = len(problem.dst.shape)
            along_dst = {name: _along_dst(name, builder.operand(name), rank) for name in options}
            operands = {name: builder.operand(name) for name in chain.inputs}
            problem = replace(problem, options=along_dst, chain=chain, operands=operands)
            method(builder, packed.bind(problem) if packed else problem)
            zero_padding(builder, problem.dst)

        return self._implementations(plan)

    def backward_data(self) -> Implementations:
        """The gradient of a convolution is a deconvolution, and the other way round."""

        def plan(method: Method, builder: Builder) -> None:
            problem = self._convolution(
                builder, "diff_dst", "diff_src", is_transposed=not self.is_deconvolution
            )
            method(builder, problem)
            zero_padding(builder, problem.dst)

        return self._implementations(plan)

    def backward_weights(self) -> Implementations:
        """The gradients of the weights and of the bias."""

        def plan(method: Method, builder: Builder) -> None:
            src, diff_dst, result = map(builder.operand, ("src", "diff_dst", "diff_weights"))
            if bias := builder.optional("diff_bias"):
                rank = len(diff_dst.shape)
                with builder.temporaries():
                    sum_axes(
                        builder, _along_dst("bias", bias, rank), diff_dst, (0, *range(2, rank))
                    )
            if result.size:
                pair = (diff_dst, src) if self.is_deconvolution else (src, diff_dst)
                method(
                    builder, WeightsGradient(*pair, result, self.windows, self.groups, self.math)
                )
                zero_padding(builder, result)

        return self._implementations(plan)

    def _convolution(
        self, builder: Builder, src: str, dst: str, *, is_transposed: bool
    ) -> Convolution:
        source, weights, result = map(builder.operand, (src, "weights", dst))
        chain = PostOpChain((), result.shape)
        return Convolution(
            source, weights, result, self.windows, self.groups, is_transposed, {}, chain, self.math
        )

    def _implementations(self, plan: Callable[[Method, Builder], None]) -> Implementations:
        return [(name, partial(plan, method)) for name, method in _methods(self.target)]


def _along_dst(name: str, option: Operand, rank: int) -> Operand:
    """The bias and the options of the weights hold one value, or one for each channel of dst."""
    if option.size == 1 or name.startswith(("src", "dst")):
        return with_rank(option, rank)
    step = option.strides[option.shape.index(option.size)]
    shape, strides = (1, option.size, *[1] * (rank - 2)), (0, step, *[0] * (rank - 2))
    return Operand(option.pointer, option.dtype, shape, strides)
