"""The passes that batch and group normalization share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ...dtypes import F32
from ...memory_desc import MemoryDesc
from ..core.builder import Builder, type_code
from ..core.contracts import Call
from ..core.post_op_chain import PostOpChain
from ..core.range import has_wide_range, shares_of
from ..core.space import Operand, Struct, View
from ..loops.map import Map
from ..loops.reduce import reduce
from ..loops.reduce_problem import Problem

MAX_CHANNELS = 2**30
# What the sums of a gradient hand to its last pass.
SHARES = ("scale_share", "shift_share")


def channel_arguments(
    where: Struct, groups: Struct, count: int, eps: float, values_per_mean: int
) -> Struct:
    """The Params' member that is the Channels of spirv/common/batch_norm.h."""
    share, worth = shares_of(values_per_mean)
    places = {"where": where, "groups": groups, "count": count}
    return {"channels": {**places, "eps": eps, "share": share, "share_worth": worth}}


def channel_traits(
    builder: Builder, values: Operand, view: View, lanes: int
) -> tuple[dict[str, int], Struct]:
    """The constants and the Broadcast of per-channel vectors, which lie as `values` does."""
    vectors = builder.optional("scale") or builder.optional("shift"), builder.optional("mean")
    types = [vector.dtype if vector else F32 for vector in vectors]
    # What is aligned for the narrowest type is so for all.
    narrowest = min(types, key=lambda dtype: dtype.itemsize)
    found, where = builder.broadcast(replace(values, dtype=narrowest), view, lanes)
    scale, given = map(type_code, types)
    return {
        "CHANNEL": found ^ type_code(narrowest),
        "SCALE_TYPE": scale,
        "GIVEN_TYPE": given,
    }, where


def find_statistics(
    builder: Builder, problem: Problem, mean: Operand, variance: Operand, eps: float
) -> dict[str, Operand]:
    """Appends the first pass, and returns what the second takes in place of the variance."""
    src = problem.source
    factor, bias = (builder.scratch(MemoryDesc((mean.size,), F32)) for _ in range(2))
    pointers = {"mean": mean, "variance": variance, "factor": factor, "bias": bias, "src": src}
    call = Call({}, {"channels": mean.size, "eps": eps}, pointers)
    kernel, rescales = "batch_norm_statistics", has_wide_range(src)
    reduce(builder, kernel, problem, lambda _: call, nbytes=src.nbytes, rescales=rescales)
    return {"spread": factor, "bias": bias}


def normalize(
    builder: Builder,
    sweep_of: Callable[[str, Sequence[Operand]], tuple[Map, Call]],
    constants: Mapping[str, int],
    tensors: Mapping[str, Operand | None],
    chain: PostOpChain,
) -> None:
    """Appends the second pass, on the `tensors` of spirv/common/batch_norm_forward.h.

    `sweep_of` takes the kernel and the post-ops' operands.
    """
    sweep, call = sweep_of(
        "batch_norm_post_ops" if chain else "batch_norm", chain.operands(builder)
    )
    call += Call(constants, pointers=tensors)
    if chain:
        call += chain.bind(builder, lambda tensor: tensor.view(sweep.dims))
    sweep.launch(call, total_bytes(tensors))


def total_bytes(tensors: Mapping[str, Operand | None]) -> int:
    """The bytes of those that exist."""
    return sum(tensor.nbytes for tensor in tensors.values() if tensor)
