"""Launches of spirv/ops/layer_norm_stream.cl and layer_norm_backward_stream.cl."""

from __future__ import annotations

from collections.abc import Mapping

from ..._kernels import manifest
from ..._kernels.target import Target
from ...dtypes import F32
from ...memory_desc import MemoryDesc
from ..core.builder import Builder, NotMeant, type_code
from ..core.contracts import Call
from ..core.space import Dim, Operand
from ..loops.row_stream_gpu import Matrix, Stream, stream
from .row_norm import add_up_columns, column_fields

KERNELS = _FORWARD, _BACKWARD = "layer_norm_stream", "layer_norm_backward_stream"
# They are compiled for the length of a row, and take a while to fill their rings.
LEAST_BYTES = 16 << 20
_SHORTEST_ROW = 8
# Going forward, rows of up to the first length always gain from a ring, and past the second those
# with a mean do. Between them, it pays for what is bound by its instructions.
_PLAIN_LENGTHS = 16, 8192
# Work-groups with little to set up even out better in several waves.
_RMS_WAVES = 4
# The instructions for an element.
_FORWARD_WORK, _BACKWARD_WORK = 7, 12


def can_stream(target: Target) -> bool:
    """Whether there are binaries for `target`. An Intel GPU lacks the registers."""
    is_built = any(binary.runs_on(target) for binary in manifest.binaries(_FORWARD))
    return is_built and target.architecture != "xe"


def stream_forward(builder: Builder, eps: float, *, rms: bool) -> None:
    """Appends the forward pass, which finds its own statistics."""
    tensors = _matrices(builder, "dst", "src")
    small = builder.optionals("mean", "variance", "scale", "shift")
    dst, (shortest, longest) = tensors["dst"], _PLAIN_LENGTHS
    is_odd, is_halves = dst.shape[-1] % builder.full_lanes(dst) != 0, dst.dtype != F32
    is_hard = is_odd and is_halves if rms else is_odd or is_halves or dst.shape[-1] > longest
    if dst.shape[-1] > shortest and not is_hard:
        raise NotMeant("it is for rows that are tiny or much work")
    held, waves = 2 + bool(small["shift"]), _RMS_WAVES if rms else 1
    matrix = Matrix(_FORWARD, dst, 1, 0, held, _FORWARD_WORK, waves=waves)
    constants = {"HAS_SHIFT": bool(small["shift"]), "SAVES_STATISTICS": bool(small["variance"])}
    own = Call({"RMS": rms, **constants})
    _launch(builder, matrix, stream(builder, matrix), {**tensors, **small}, own, eps)


def stream_backward(builder: Builder, eps: float, *, rms: bool) -> None:
    """Appends its gradients, among which is that of the scale or the shift."""
    sums = builder.optional("diff_scale"), builder.optional("diff_shift")
    if not (fields := column_fields(sums)):
        raise NotMeant("it is for summing the columns too")
    tensors = _matrices(builder, "diff_src", "src", "diff_dst")
    # Beside its sums, a column takes its scale and two terms.
    matrix = Matrix(
        _BACKWARD, tensors["diff_src"], 2, 2 - rms, fields + 3, _BACKWARD_WORK, sums=True
    )
    launch = stream(builder, matrix)
    partials = builder.scratch(MemoryDesc((fields, launch.bands, matrix.length), F32))
    own = Call({"RMS": rms, "SUMS_SHIFT": fields > 1}, pointers={"partials": partials})
    small = builder.optionals("mean", "variance", "scale")
    _launch(builder, matrix, launch, {**tensors, **small}, own, eps)
    add_up_columns(builder, sums, partials, partials.shape[1:])


def _matrices(builder: Builder, *names: str) -> dict[str, Operand]:
    """Those arguments, if they suit the kernels. The result comes first."""
    tensors = {name: builder.operand(name) for name in names}
    dst = tensors[names[0]]
    if not can_stream(builder.target) or builder.needs_wide([dst]):
        raise NotMeant("it is for Hopper and later GPUs, and narrow indices")
    is_large = dst.size > 0 and dst.nbytes >= LEAST_BYTES and dst.shape[-1] >= _SHORTEST_ROW
    if not (is_large and all(_is_like(builder, tensor, dst) for tensor in tensors.values())):
        raise NotMeant("it is for large and dense matrices of one type")
    return tensors


def _is_like(builder: Builder, tensor: Operand, dst: Operand) -> bool:
    whole = tensor.view([Dim(axis, extent) for axis, extent in enumerate(tensor.shape)])
    is_dense = tensor.block == 1 and whole.step == 1 and not whole.terms
    return is_dense and tensor.dtype == dst.dtype and builder.is_aligned(tensor)


def _launch(
    builder: Builder,
    matrix: Matrix,
    launch: Stream,
    tensors: Mapping[str, Operand | None],
    own: Call,
    eps: float,
) -> None:
    affine = tensors["scale"] or tensors.get("shift")
    constants = {
        "HAS_SCALE": tensors["scale"] is not None,
        "SCALE_TYPE": type_code(affine.dtype) if affine else 0,
    }
    shared = Call(constants, {"eps": eps, "inverse_length": 1 / matrix.length}, tensors)
    nbytes = sum(tensor.nbytes for tensor in tensors.values() if tensor)
    size = launch.group_size, 1
    builder.launch(matrix.kernel, launch.call + shared + own, launch.groups, size, nbytes)
