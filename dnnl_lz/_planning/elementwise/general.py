"""Plans of NumPy's element-wise operations, which spirv/ops/elementwise.cl computes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ... import dtypes
from ..core.builder import Builder, NotMeant, Unsuitable
from ..core.contracts import Call, limit
from ..core.planner import Implementations
from ..core.space import NO_BROADCAST, Operand, walk
from ..loops.map import Map
from ..movement import moves
from ..movement.transpose import transpose

_MAX_SOURCES = limit("elementwise", "MAX_SOURCES")
_FUNCTIONS = ("sin", "cos", "erf", "expm1", "log1p")


def elementwise(algorithm: str, names: Sequence[str]) -> Implementations:
    """The ways to compute the argument dst from the arguments `names`."""
    general = ("elementwise", partial(_compute, algorithm=algorithm, names=names))
    return (("transpose", _transpose), general) if algorithm == "cast" else (general,)


def _as_words(tensor: Operand) -> Operand:
    """`tensor` in a type that the loops know: for int64, its low words."""
    if tensor.dtype == dtypes.S64:
        return replace(tensor, dtype=dtypes.S32, strides=tuple(2 * n for n in tensor.strides))
    return replace(tensor, dtype=dtypes.U8) if tensor.dtype == dtypes.BOOL else tensor


def _is_float(tensor: Operand) -> bool:
    return dtypes.name(tensor.dtype) in dtypes.FLOAT_NAMES


def _transpose(builder: Builder) -> None:
    dst, src = builder.operand("dst"), builder.operand("src0")
    if dst.dtype != src.dtype or dst.dtype == dtypes.S64:
        raise NotMeant("it only moves elements of up to 4 bytes")
    try:
        transpose(builder, *moves.as_bits(_as_words(dst), _as_words(src)))
    except Unsuitable as reason:
        raise NotMeant(str(reason)) from None


def _compute(builder: Builder, algorithm: str, names: Sequence[str]) -> None:
    given = {name: builder.operand(name).ranked(builder.operand("dst")) for name in ("dst", *names)}
    in_floats = _is_float(given["src0"]) or algorithm in _FUNCTIONS
    in_floats |= algorithm == "pow" and _is_float(given["src1"]) and _is_float(given["dst"])
    dst, *sources = tensors = [_as_words(tensor) for tensor in given.values()]
    builder.count_to(max(tensor.span for tensor in tensors))
    dims = walk(dst, sources)
    full = [source for source in sources if source.view(dims).period >= dst.size]
    loose = [source for source in sources if source not in full]
    sweep = Map(builder, "elementwise", [dst, *full], loose=loose, dims=dims)
    constants: dict[str, int | str] = {"ALGORITHM": algorithm, "IN_FLOATS": in_floats}
    constants |= {f"{name.upper()}_TYPE": dtypes.short_name(t.dtype) for name, t in given.items()}
    srcs = [NO_BROADCAST] * _MAX_SOURCES
    for n, source in enumerate(sources):
        constants[f"SRC{n}"], srcs[n] = sweep.bind_broadcast(source)
    call = Call(constants, {"srcs": srcs}, dict(zip(names, sources, strict=True)))
    call += sweep.argument("dst", dst, stored=True)
    sweep.launch(call, sum(tensor.nbytes for tensor in given.values()))
