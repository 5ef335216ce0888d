"""Plans of element-wise functions of one tensor."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from ...post_ops import Eltwise
from ..core.builder import Builder
from ..core.contracts import Call
from ..core.exact import Integer, exactness, magnitude
from ..core.planner import Implementations
from ..core.post_op_chain import PostOpChain
from ..core.space import with_padding
from ..loops.map import Map
from ..movement import moves
from .binary import combine


def eltwise(function: Eltwise) -> Implementations:
    """The ways to apply `function` to the argument src."""
    return (("elementwise", partial(_forward, function)),)


def eltwise_gradient(function: Eltwise, point: str) -> Implementations:
    """The ways to find its gradient, from the argument `point`: src or dst."""
    names = {"dst": "diff_src", "src": point, "diff_dst": "diff_dst"}
    return (("elementwise", partial(_launch, function, f"FROM_{point}", names)),)


def _forward(function: Eltwise, builder: Builder) -> None:
    src = builder.operand("src")
    chain, bound = PostOpChain([function], src.shape), magnitude(src.dtype)
    exact = exactness(Integer(bound, src.dtype), chain.ops)
    if bound and exact.steps and exact.is_needed:
        combine(builder, "copy", ["src"], chain)
    else:
        _launch(function, "FORWARD", {"dst": "dst", "src": "src"}, builder)


def _launch(function: Eltwise, which: str, names: Mapping[str, str], builder: Builder) -> None:
    """`names` has the primitive's argument for each of the kernel's, dst first."""
    tensors = with_padding([builder.operand(name) for name in names.values()])
    sweep = Map(builder, "eltwise", tensors)
    params = {"diff_dst": None, "alpha": function.alpha, "beta": function.beta}
    call = Call({"ALGORITHM": function.algorithm, "PASS": which}, params)
    for name, tensor in zip(names, tensors, strict=True):
        call += sweep.argument(name, tensor, stored=name == "dst")
    sweep.launch(call, sum(tensor.nbytes for tensor in tensors))
    moves.zero_padding(builder, builder.operand(names["dst"]))
