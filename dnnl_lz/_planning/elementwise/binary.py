"""Plans of element-wise operations on two tensors, with broadcasting."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy.typing as npt

from ...post_ops import Eltwise
from ..core.builder import Builder
from ..core.contracts import Call, limit
from ..core.exact import Integer, binary_bound, magnitude
from ..core.planner import Implementations
from ..core.post_op_chain import PostOpChain
from ..core.space import NO_BROADCAST, Operand, walk, with_padding
from ..loops.map import GPU_ROWS, Map
from ..movement import moves

_MAX_SOURCES = limit("binary", "MAX_SOURCES")
# The rows in flight, when several sources are full-size.
_ROWS_OF_SEVERAL = 2

Numbers = Mapping[str, npt.NDArray[Any]]
_NO_NUMBERS: Numbers = {}


def binary(
    algorithm: str, names: Sequence[str], chain: PostOpChain, numbers: Numbers = _NO_NUMBERS
) -> Implementations:
    """The ways to combine the arguments or `numbers` called `names` into the argument dst."""
    plan = partial(combine, algorithm=algorithm, names=names, chain=chain, numbers=numbers)
    return (("elementwise", plan),)


def _exact_result(
    algorithm: str, dst: Operand, sources: Sequence[Operand], chain: PostOpChain
) -> Integer | None:
    """The result, if it is an integer that float32 cannot be trusted with."""
    bounds = [magnitude(source.dtype) for source in sources[:2]]
    divisor = bounds[-1] if algorithm == "div" else 1
    result = Integer(binary_bound(algorithm, bounds[0], bounds[-1]), dst.dtype, divisor)
    # A float that is only passed on to an integer may as well be rounded first.
    passes_on = algorithm == "select" and magnitude(dst.dtype) and not chain
    return result if (all(bounds) or passes_on) and chain.needs_exact(result) else None


def combine(
    builder: Builder,
    algorithm: str,
    names: Sequence[str],
    chain: PostOpChain,
    numbers: Numbers = _NO_NUMBERS,
) -> None:
    """Combines the arguments or `numbers` called `names` into the argument dst."""
    dst = builder.operand("dst")
    sources = [
        (Operand.holding(numbers[name]) if name in numbers else builder.operand(name)).ranked(dst)
        for name in names
    ]
    tensors = [dst, *sources]
    exact = _exact_result(algorithm, dst, sources, chain)
    if not chain and len({tensor.shape[1:2] for tensor in tensors}) == 1:
        dst, *sources = tensors = with_padding(tensors)
    dims = walk(dst, [*sources, *chain.operands(builder)])

    def repeats(source: Operand) -> bool:
        return source.view(dims).period < dst.size

    full = [source for source in sources if source.shape == dst.shape and not repeats(source)]
    # More powers at once would spill on some of Intel's GPUs.
    is_narrow = builder.target.architecture == "xe" and any(
        op.algorithm == "pow" for op in chain.ops if isinstance(op, Eltwise)
    )
    sweep = Map(
        builder,
        "binary_exact" if exact else "binary_post_ops" if chain else "binary",
        [dst, *full],
        [source for source in sources if repeats(source)],
        prepared=True,
        loose=[source for source in sources if source not in full and not repeats(source)],
        dims=dims,
        lanes=4 if is_narrow else None,
        rows_in_flight=_ROWS_OF_SEVERAL if len(full) > 1 else GPU_ROWS,
    )
    constants, pointers, srcs = {"PREPARED": 0}, {}, [NO_BROADCAST] * _MAX_SOURCES
    for n, source in enumerate(sources):
        constants[f"SRC{n}"], srcs[n] = sweep.bind_broadcast(source)
        constants["PREPARED"] |= repeats(source) << n
        pointers[f"src{n}"] = source
    call = sweep.argument("dst", dst, stored=not chain.accumulated)
    call += Call({"ALGORITHM": algorithm, **constants}, {"srcs": srcs}, pointers)
    if chain or exact:
        call += chain.bind(builder, lambda t: t.view(dims), exact)
    sweep.launch(call, sum(tensor.nbytes for tensor in tensors))
    moves.zero_padding(builder, builder.operand("dst"))
