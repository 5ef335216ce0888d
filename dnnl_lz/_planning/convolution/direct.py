"""Depthwise convolutions and those of small groups, on kernels of their own."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ...memory_desc import MemoryDesc
from ..core.builder import (
    CPU_WIDTH,
    GROUP_SIZE,
    Access,
    Builder,
    NotMeant,
    Unsuitable,
    traits,
    type_code,
)
from ..core.contracts import Call, code
from ..core.space import NO_VIEW, Dim, Operand, axis_of
from ..matrix.product import Product, steps
from ..matrix.scratch import spare_scratch
from ..matrix.tiling import bind_epilogue
from ..reduction.reduction import sum_axes
from . import parts, views
from .direct_cpu import cpu_cover
from .direct_gpu import gpu_cover
from .direct_problem import GRADIENT_KERNEL, KERNEL, Cover, Direct, Moves, as_volume
from .problem import Convolution, Problem, WeightsGradient

# Larger groups, with several channels both in and out, are quicker as matrices.
_LARGEST_GROUP = 64
# float32 holds any sum of so many products of two differences of bytes.
_EXACT_TERMS = 2**24 // 255**2
_CENTRED = ("src_zero_points", "weights_zero_points")


def direct(builder: Builder, problem: Problem) -> None:
    """Plans either problem, if its groups are small. Blocked tensors go through copies."""
    if isinstance(problem, WeightsGradient):
        _require_small_groups(problem.image, problem.pooled, problem.groups)
        parts.unblocked_gradient(builder, problem, partial(_correlate, builder))
    else:
        _require_small_groups(problem.src, problem.dst, problem.groups)
        if problem.panels:
            raise NotMeant
        parts.unblocked(builder, problem, partial(_convolve, builder))


def _require_small_groups(source: Operand, result: Operand, groups: int) -> None:
    inputs, outputs = source.shape[1] // groups, result.shape[1] // groups
    is_small = min(inputs, outputs) == 1 or inputs * outputs <= _LARGEST_GROUP
    is_dense = groups == 1 and inputs * outputs > 1
    if is_dense or not (is_small and source.size and result.size):
        raise NotMeant


def _convolve(builder: Builder, convolution: Convolution) -> None:
    tensors = convolution.src, convolution.dst, convolution.weights
    problem = Direct.of(
        tensors, convolution.windows, convolution.groups, is_transposed=convolution.is_transposed
    )
    if convolution.arithmetic.is_integer and problem.terms > _EXACT_TERMS:
        raise Unsuitable(f"an output sums {problem.terms} bytes, more than {_EXACT_TERMS}")
    cover = builder.by_schedule(cpu=cpu_cover, gpu=gpu_cover)(builder, problem, None)
    product, joined = _as_product(convolution, problem, by_columns=cover.result.grain > 0)
    points = {
        name: steps(convolution.options[name]) for name in _CENTRED if name in convolution.options
    }
    epilogue = bind_epilogue(builder, replace(product, chain_copies=convolution.results))
    centred = sum(1 << code(KERNEL, name) for name in points)
    constants = {
        "WEIGHTS_TYPE": type_code(problem.weights.dtype),
        "CENTRED": centred,
        "PRESENT": int(epilogue.constants["PRESENT"]) & ~centred,
        "LANES": cover.lanes,
        "DST": traits(NO_VIEW, _access(builder, convolution, cover), problem.result.dtype),
    }
    params = {
        "shape": product.shape_struct(),
        "joined": axis_of(joined),
        "src_zero_step": sum(points.get("src_zero_points", ())),
        "weights_zero_step": sum(points.get("weights_zero_points", ())),
    }
    pointers = {"src": problem.source, "weights": problem.weights, **convolution.options}
    call = epilogue + cover.call + Call(constants, params, pointers)
    _launch(builder, KERNEL, problem, cover, call)


def _access(builder: Builder, convolution: Convolution, cover: Cover) -> Access:
    """Only a loop's own stores can pass the caches by, and they should then be whole lines."""
    dst = convolution.dst
    is_plain = convolution.options.keys() <= {"bias"} and not convolution.chain
    is_plain &= not convolution.arithmetic.is_integer
    is_whole = cover.result == Moves(0, Access.RUN) and dst.shape[1] % CPU_WIDTH == 0
    streams = is_plain and is_whole and builder.streams(dst, (dst.strides[0], *dst.strides[2:]))
    return Access.STREAMED if streams else cover.result.access


def _as_product(
    convolution: Convolution, problem: Direct, *, by_columns: bool
) -> tuple[Product, int]:
    """The result as the batch of matrices that the epilogue sees, and the lines in each."""
    shape = problem.result.shape
    tensors = {"dst": problem.result} | {
        n: as_volume(t, problem.kept) for n, t in convolution.options.items()
    }
    spatial = [Dim(axis, shape[axis]) for axis in (2, 3, 4)]
    joins = not any(tensor.view(spatial).terms for tensor in tensors.values())
    batch = [Dim(0, shape[0]), *spatial[: 0 if joins else 2]]
    places, channels = spatial[0 if joins else 2 :], [Dim(1, shape[1])]
    rows, columns = (channels, places) if by_columns else (places, channels)

    def as_matrices(tensor: Operand) -> Operand:
        own = [tensor.view(dims) for dims in (*([d] for d in batch), rows, columns)]
        return views.with_axes(tensor, ((view.size, view.step) for view in own))

    matrices = {name: as_matrices(tensor) for name, tensor in tensors.items()}
    matrices["src"] = replace(problem.source, shape=(problem.terms,), strides=(0,))
    # The operands of post-ops have the axes as they were given.
    given = {0: 0, 1: 1} | dict(enumerate(problem.kept, start=len(shape) - len(problem.kept)))
    dims = tuple(Dim(given[d.axis], d.extent) for d in (*batch, *rows, *columns) if d.axis in given)
    product = Product(matrices | {"weights": problem.weights}, {}, convolution.chain, dims)
    return product, shape[2] * shape[3] if joins else 1


def _add_up(builder: Builder, result: Operand, partials: Operand) -> None:
    sum_axes(builder, views.with_axes(result, [(1, 0), *views.axes_of(result)]), partials, (0,))


def _correlate(builder: Builder, gradient: WeightsGradient) -> None:
    image, pooled, result = gradient.image, gradient.pooled, gradient.diff_weights
    # The kernel takes the strides of one part from this, and its address from the launch.
    one_part = Operand.of(result.pointer, MemoryDesc(result.shape, "f32"))
    problem = Direct.of((image, pooled, one_part), gradient.windows, gradient.groups)
    # Half is kept back for the launch that adds the parts up.
    most_parts = spare_scratch(builder) // 2 // one_part.nbytes
    cover = builder.by_schedule(cpu=cpu_cover, gpu=gpu_cover)(builder, problem, max(most_parts, 1))
    if cover.parts > most_parts:
        raise Unsuitable(f"{cover.parts} partial sums of the weights would take too much memory")
    partials = builder.scratch(MemoryDesc((cover.parts, *result.shape), "f32"))
    own = Call(
        {"POOLED": traits(NO_VIEW, cover.result.access, problem.result.dtype)},
        {"part_step": result.size},
        {"partials": partials, "image": problem.source, "pooled": problem.result},
    )
    _launch(builder, GRADIENT_KERNEL, problem, cover, cover.call + own)
    _add_up(builder, result, partials)


def _launch(builder: Builder, kernel: str, problem: Direct, cover: Cover, call: Call) -> None:
    constants = {
        "SOURCE": traits(NO_VIEW, cover.source.access, problem.source.dtype),
        "SOURCE_GRAIN": cover.source.grain,
        "RESULT_GRAIN": cover.result.grain,
    }
    nbytes = problem.source.nbytes + problem.result.nbytes + problem.weights.nbytes
    size = builder.by_schedule(cpu=1, gpu=GROUP_SIZE)
    builder.launch(kernel, call + Call(constants), cover.groups, (size, 1), nbytes)
