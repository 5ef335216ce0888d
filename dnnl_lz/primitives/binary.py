"""Element-wise operations on two tensors, with broadcasting."""

from __future__ import annotations

from collections.abc import Sequence

import numpy.typing as npt

from .. import dtypes
from .._base import checks
from .._kernels.target import Target
from .._planning.core.post_op_chain import PostOpChain
from .._planning.elementwise.binary import binary
from ..engine import Engine
from ..memory_desc import MemoryDesc
from ..post_ops import _BINARY_ALGORITHMS, PostOp
from .base import Primitive, broadcast_shape, check_desc, result_desc

_ALGORITHMS = (*_BINARY_ALGORITHMS, "select")


class Binary(Primitive):
    """``dst = op(src0, src1)``. The sources have one rank, and broadcast along axes of extent 1.

    `algorithm` is ``add``, ``sub``, ``mul``, ``div``, ``max``, ``min``, a comparison such as
    ``lt`` that gives 1 or 0, or ``select``: `src0` where `src2` is not 0, and `src1` elsewhere.
    By default `dst` has the type of a float `src0`, and else one that holds both sources. It may
    be `src0` or `src1` if their descriptors are equal.
    """

    def __init__(
        self,
        engine: Engine | Target,
        src0: MemoryDesc,
        src1: MemoryDesc,
        algorithm: str,
        *,
        src2: MemoryDesc | None = None,
        dst_dtype: npt.DTypeLike | None = None,
        dst: MemoryDesc | None = None,
        post_ops: Sequence[PostOp] = (),
    ) -> None:
        checks.choice("algorithm", algorithm, _ALGORITHMS)
        sources = {"src0": check_desc("src0", src0), "src1": check_desc("src1", src1)}
        if (algorithm == "select") != (src2 is not None):
            raise ValueError(
                f"src2 must be given for 'select' and only for it; "
                f"got {checks.shown(src2)} for {algorithm!r}"
            )
        if src2 is not None:
            sources["src2"] = check_desc("src2", src2)
        shape = broadcast_shape(sources)
        model = next((desc for desc in sources.values() if desc.shape == shape), src0)
        dtype = dtypes.of_arithmetic([src0.dtype, src1.dtype])
        outputs = {"dst": result_desc(model._like(dtype=dtype), shape, dst, dst_dtype)}
        chain = PostOpChain(post_ops, shape)
        in_place = [("dst", "src0"), ("dst", "src1")]
        self._set_up(
            engine,
            binary(algorithm, tuple(sources), chain),
            sources | chain.inputs,
            outputs,
            in_place,
            chain.accumulated,
        )
