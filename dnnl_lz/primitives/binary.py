"""Element-wise operations on two tensors, with broadcasting."""

from __future__ import annotations

from collections.abc import Sequence

import numpy.typing as npt

from .. import dtypes
from .._base import checks
from .._planning.core.builder import Builder, Call, pointer
from .._planning.core.exact import Integer, binary_bound, magnitude
from .._planning.core.post_op_chain import PostOpChain
from .._planning.core.space import NO_BROADCAST, Operand, walk, with_padding
from .._planning.loops.map import GPU_ROWS, Map
from .._planning.movement import moves
from ..engine import Engine
from ..memory_desc import MemoryDesc
from ..post_ops import _BINARY_ALGORITHMS, PostOp
from .base import Implementation, Primitive, check_desc, result_desc

_ALGORITHMS = (*_BINARY_ALGORITHMS, "select")
# A position here is the code in spirv/common/binary_kernel.h.
_KERNEL_ALGORITHMS = (*_ALGORITHMS, "prelu", "copy")
_MAX_SOURCES = 3
_ROWS_WITH_POST_OPS = 2


class Binary(Primitive):
    """``dst = op(src0, src1)``. The sources have one rank, and broadcast along axes of extent 1.

    `algorithm` is ``add``, ``sub``, ``mul``, ``div``, ``max``, ``min``, a comparison such as
    ``lt`` that gives 1 or 0, or ``select``: `src0` where `src2` is not 0, and `src1` elsewhere.
    By default `dst` has the type of a float `src0`, and else one that holds both sources. It may
    be `src0` or `src1` if their descriptors are equal.
    """

    def __init__(
        self,
        engine: Engine,
        src0: MemoryDesc,
        src1: MemoryDesc,
        algorithm: str,
        *,
        src2: MemoryDesc | None = None,
        dst_dtype: npt.DTypeLike | None = None,
        dst: MemoryDesc | None = None,
        post_ops: Sequence[PostOp] = (),
    ) -> None:
        self._algorithm = checks.choice("algorithm", algorithm, _ALGORITHMS)
        sources = {"src0": check_desc("src0", src0), "src1": check_desc("src1", src1)}
        if (algorithm == "select") != (src2 is not None):
            raise ValueError(
                f"src2 must be given for 'select' and only for it; "
                f"got {checks.shown(src2)} for {algorithm!r}"
            )
        if src2 is not None:
            sources["src2"] = check_desc("src2", src2)
        self._names = tuple(sources)
        shape = _broadcast_shape(sources)
        model = next((desc for desc in sources.values() if desc.shape == shape), src0)
        dtype = dtypes.of_arithmetic([src0.dtype, src1.dtype])
        outputs = {"dst": result_desc(model._like(dtype=dtype), shape, dst, dst_dtype)}
        self._chain = PostOpChain(post_ops, shape)
        in_place = [("dst", "src0"), ("dst", "src1")]
        self._set_up(
            engine, sources | self._chain.inputs, outputs, in_place, self._chain.accumulated
        )

    def _implementations(self) -> Sequence[Implementation]:
        return (("elementwise", self._plan_elementwise),)

    def _plan_elementwise(self, builder: Builder) -> None:
        plan_binary(builder, self._algorithm, self._names, self._chain)


def _broadcast_shape(sources: dict[str, MemoryDesc]) -> tuple[int, ...]:
    shapes = [desc.shape for desc in sources.values()]
    extents = [set(along) - {1} for along in zip(*shapes, strict=False)]
    if len(set(map(len, shapes))) > 1 or any(len(along) > 1 for along in extents):
        given = ", ".join(f"{name} {desc.shape}" for name, desc in sources.items())
        raise ValueError(
            f"the shapes {given} do not broadcast: they need the same rank, and along each axis "
            "the same extent or 1"
        )
    return tuple(min(along, default=1) for along in extents)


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


def plan_binary(builder: Builder, algorithm: str, names: Sequence[str], chain: PostOpChain) -> None:
    """Combines the arguments `names` into the argument dst."""
    dst, *sources = tensors = [builder.operand(name) for name in ("dst", *names)]
    exact = _exact_result(algorithm, dst, sources, chain)
    if not chain and len({tensor.shape[1:2] for tensor in tensors}) == 1:
        dst, *sources = tensors = with_padding(tensors)
    dims = walk(dst, [*sources, *chain.operands(builder)])

    def repeats(source: Operand) -> bool:
        return source.view(dims).period < dst.size

    full = [source for source in sources if source.shape == dst.shape and not repeats(source)]
    sweep = Map(
        builder,
        [dst, *full],
        [source for source in sources if repeats(source)],
        prepared=True,
        loose=[source for source in sources if source not in full and not repeats(source)],
        dims=dims,
        rows_in_flight=_ROWS_WITH_POST_OPS if chain or exact or len(full) > 1 else GPU_ROWS,
    )
    dst_form, fields = sweep.bind(dst, stored=not chain.accumulated)
    constants = {"DST": dst_form, "ALGORITHM": _KERNEL_ALGORITHMS.index(algorithm), "PREPARED": 0}
    for n, source in enumerate(sources):
        constants[f"SRC{n}"], broadcast = sweep.bind_broadcast(source)
        constants["PREPARED"] |= repeats(source) << n
        fields += broadcast
    unused = _MAX_SOURCES - len(sources)
    fields += NO_BROADCAST * unused
    call = Call(constants, fields, tuple(map(pointer, (*tensors, *[None] * unused))))
    nbytes = sum(tensor.nbytes for tensor in tensors)
    if chain or exact:
        call += chain.bind(builder, lambda t: t.view(dims), exact)
        sweep.launch("binary_exact" if exact else "binary_post_ops", call, nbytes)
    else:
        sweep.launch("binary", call, nbytes)
    moves.zero_padding(builder, builder.operand("dst"))
