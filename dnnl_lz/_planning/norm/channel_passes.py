"""The two forward passes that batch and group normalization share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from ...dtypes import F32
from ...memory_desc import MemoryDesc
from ..core.builder import Builder, Call, pointer
from ..core.post_op_chain import PostOpChain
from ..core.range import has_wide_range
from ..core.space import Operand
from ..loops.map import GPU_ROWS, Map
from ..loops.reduce import reduce
from ..loops.reduce_problem import Problem

_POST_OP_ROWS_IN_FLIGHT = 2


def find_statistics(
    builder: Builder, problem: Problem, mean: Operand, variance: Operand, eps: float
) -> list[Operand]:
    """Appends the first pass, and returns the factor and the bias of spirv/common/moments.h."""
    src = problem.source
    found = [builder.scratch(MemoryDesc((mean.size,), F32)) for _ in range(2)]
    call = Call({}, (mean.size, eps), tuple(map(pointer, (mean, variance, *found, src))))
    kernel, rescales = "batch_norm_statistics", has_wide_range(src)
    reduce(builder, kernel, problem, lambda _: call, fields=4, nbytes=src.nbytes, rescales=rescales)
    return found


def normalize(
    builder: Builder,
    sweep_of: Callable[[Sequence[Operand], int], tuple[Map, Call]],
    constants: Mapping[str, int],
    tensors: Sequence[Operand | None],
    chain: PostOpChain,
) -> None:
    """Appends the second pass, on the `tensors` of spirv/common/batch_norm_forward.h.

    `sweep_of` takes the post-ops' operands and the rows in flight.
    """
    rows = _POST_OP_ROWS_IN_FLIGHT if chain else GPU_ROWS
    sweep, call = sweep_of(chain.operands(builder), rows)
    call += Call(constants, (), tuple(map(pointer, tensors)))
    if chain:
        call += chain.bind(builder, lambda tensor: tensor.view(sweep.dims))
    nbytes = sum(tensor.nbytes for tensor in tensors if tensor)
    sweep.launch("batch_norm_post_ops" if chain else "batch_norm", call, nbytes)
