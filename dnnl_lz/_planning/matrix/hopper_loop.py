"""The arguments of spirv/loops/gpu/hopper_loop.h, whatever its boxes are cut from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from ... import dtypes
from ..._kernels.plan import Local
from ...post_ops import Binary, Eltwise, PostOp, Sum
from ..core.builder import WARP, Builder, NotMeant, Unsuitable, type_code
from ..core.contracts import Call
from ..core.space import Dim, ceil_div
from . import hopper_tiles
from .hopper_tiles import Choice, Job
from .product import FACTORS, Arithmetic, Product, steps
from .tensor_maps import Boxes, can_map
from .tiling import RESERVED_BYTES, Grid, Tiling, most_parts, room_for_parts

_OPERANDS = {"bf16": "bf16", "f16": "f16", "tf32": "f32"}
_FINISHED: dict[str, Any] = {"OUTPUT": "finished", "BOXED_POST_OP": 0}
_MOST_STAGES = 32
_BAND_ROWS = 2048
# Prefetching more than this of each tile's weights was slower than none.
_PREFETCHED_BYTES = 48 << 10
# The time that a row of a box takes in steps of each length, and if the factor ends within it.
_ROW_COSTS, _CUT_ROW_COSTS = (1.0, 0.65, 0.62), (1.7, 1.4, 1.3)


def operand_of(arithmetic: Arithmetic) -> dtypes.DType:
    """The type of both factors. Raises NotMeant unless the unit multiplies them as they are."""
    kind = arithmetic.operand
    if kind == "int" and arithmetic.src != arithmetic.weights:
        raise Unsuitable(f"src is {arithmetic.src} but the weights are {arithmetic.weights}")
    operand = arithmetic.src if kind == "int" else _OPERANDS.get(kind)
    if not operand or {arithmetic.src, arithmetic.weights} != {dtypes.as_dtype(operand)}:
        raise NotMeant("its factors would have to be converted")
    return arithmetic.src


def step_for(builder: Builder, operand: dtypes.DType, run: int) -> int:
    """The depth of a step, for factors that end after each `run`."""
    longest = builder.limit("matmul_wgmma", "MAX_STEP_BYTES") // operand.itemsize

    def cost(halvings: int) -> float:
        whole, rest = divmod(run, longest >> halvings)
        return whole * _ROW_COSTS[halvings] + (rest > 0) * _CUT_ROW_COSTS[halvings]

    return longest >> min(range(len(_ROW_COSTS)), key=cost)


class Slice(NamedTuple):
    """How a factor's boxes lie: along its lines or across them, and then perhaps only a strip."""

    is_across: bool
    is_narrow: bool = False
    has_windows: bool = False


@dataclass(frozen=True)
class Arrangement:
    """The tiles of a product, and the boxes of its src, weights and, if it is copied, dst."""

    tiling: Tiling
    boxes: dict[str, Boxes]
    call: Call
    grid: Grid


def _boxed_post_op(builder: Builder, product: Product) -> int | None:
    """The BOXED_POST_OP of spirv/loops/gpu/hopper_output.h, if boxes can take the chain."""
    dst, chain = product.tensors["dst"], product.chain
    numbers = [n for n, op in enumerate(chain.ops, start=1) if not isinstance(op, Eltwise)]
    if len(numbers) != 1:
        return None if numbers else 0
    own = dst.view([Dim(axis, extent) for axis, extent in enumerate(dst.shape)])
    for name in chain.inputs:
        operand = product.chain_copies.get(name) or builder.operand(name)
        if operand.dtype != dst.dtype or operand.view(product.dims) != own:
            return None
        if builder.aligned_lanes(operand, ()) < builder.aligned_lanes(dst, ()):
            return None
    return numbers[0]


def _output(builder: Builder, kernel: str, product: Product, may_copy: bool) -> dict[str, Any]:
    """The constants of that header, unless the depth is split."""
    dst, bias = product.tensors["dst"], product.tensors.get("bias")
    *others, step = steps(dst)
    by_rows, by_columns = steps(bias)[-2:] if bias else (0, 0)
    lanes, post_op = (
        builder.aligned_lanes(dst, (*others, product.columns)),
        _boxed_post_op(builder, product),
    )
    is_boxed = (
        not product.arithmetic.is_integer
        and (dst.dtype.itemsize, step) == (2, 1)
        and product.tensors.keys() <= {*FACTORS, "dst", "bias"}
        and not (by_rows and by_columns)
        and post_op is not None
    )
    if not is_boxed:
        return _FINISHED
    output = "elements" if lanes == 1 else "words" if lanes < builder.width else "vectors"
    # A bulk copy takes as long over a short row as over a long one.
    is_long = product.columns >= 2 * builder.limit(kernel, "STRIP")
    if output == "vectors" and may_copy and is_long and can_map(dst):
        output = "copied"
    flags = [*_chain_flags(product.chain.ops), *["BY_ROWS"] * bool(by_rows)]
    known = builder.contract(kernel).enums["BoxFlag"]
    return {
        "OUTPUT": output,
        "BOX_FLAGS": sum(map(known.__getitem__, flags)),
        "BOXED_POST_OP": post_op,
    }


def _chain_flags(ops: Sequence[PostOp]) -> list[str]:
    rectifies = bool(ops) and ops[-1] == Eltwise("relu")
    before = ops[: len(ops) - rectifies]
    adds = all(op == Sum() or (isinstance(op, Binary) and op.algorithm == "add") for op in before)
    return ["SHORT_CHAIN", *["RECTIFIES"] * rectifies] if adds else []


def arrange(
    builder: Builder,
    kernel: str,
    product: Product,
    slices: tuple[Slice, Slice],
    run: int,
    result: Product | None = None,
    *,
    may_box: bool = True,
    only_columns: int = 0,
) -> Arrangement:
    """`slices` are those of src and of the weights. Each `run` of the depth starts a step.

    The epilogue may see a finer `result`. If its columns hold padding, it may not go in boxes.
    """
    limit, operand = partial(builder.limit, kernel), product.arithmetic.src
    step, units = step_for(builder, operand, run), builder.target.compute_units
    step_bytes = step * operand.itemsize
    result = result or product
    is_uncut = (result.rows, result.columns) == (product.rows, product.columns)
    output = _output(builder, kernel, result, is_uncut) if may_box else _FINISHED
    looked_up = 0 if _chain_flags(product.chain.ops) else len(product.chain.ops)
    is_crowded = bool(result.tensors.keys() - {*FACTORS, "dst", "bias"})
    if output["BOXED_POST_OP"]:
        is_crowded = looked_up > 0 or output["OUTPUT"] == "elements"
    is_finished = output["OUTPUT"] == "finished"
    operands = is_finished * sum(not isinstance(op, Eltwise) for op in product.chain.ops)
    job = Job(
        batches=product.batches,
        rows=product.rows,
        columns=product.columns,
        steps=ceil_div(product.depth, step),
        step_share=step_bytes / limit("MAX_STEP_BYTES"),
        nbytes=result.nbytes,
        output=output["OUTPUT"],
        post_ops=looked_up,
        operands=operands,
        may_defer=operands > 0 and room_for_parts(builder, result) > 0,
        is_crowded=is_crowded,
        src_across=slices[0].is_across,
        weights_across=slices[1].is_across,
        most_parts=most_parts(builder, product, step),
        compute_units=units,
        cut_share=(run % step > 0) / ceil_div(run, step),
        only_columns=only_columns,
    )
    choice = hopper_tiles.choose(job)
    cluster = limit("PAIR") if choice.paired else 1
    tiling = Tiling.of(product, choice.rows * cluster, choice.columns, choice.parts, step)
    band = _BAND_ROWS // max(tiling.rows, limit("BLOCK_ROWS"))
    tiling = replace(tiling, band=band, defers=choice.defers)
    output = _FINISHED if tiling.parts(product) > 1 or tiling.defers else output
    stages, nbytes = _local_memory(builder, kernel, choice, step_bytes, output["BOXED_POST_OP"])
    is_short = tiling.depth * choice.columns * operand.itemsize <= _PREFETCHED_BYTES
    constants = {
        "OPERAND_TYPE": type_code(operand),
        "SRC_ACROSS": slices[0].is_across,
        "WEIGHTS_ACROSS": slices[1].is_across,
        "NARROW": slices[0].is_narrow | slices[1].is_narrow << 1,
        "STEP_BYTES": step_bytes,
        "TILE_ROWS": choice.rows,
        "TILE_COLUMNS": choice.columns,
        "TEAMS": choice.teams,
        "TAKES_TURNS": choice.takes_turns,
        "CLUSTER": cluster if choice.paired else 0,
        "STAGES": stages,
        **output,
        "PREFETCHES": is_short and not slices[1].has_windows,
        "REGISTERS": limit("SHARED_REGISTERS") if choice.teams * choice.resident > 1 else 0,
    }

    def row_bytes(lines: int, *, is_narrow: bool = False) -> int:
        return limit("STRIP") * (2 if is_narrow or lines % (2 * limit("STRIP")) else 4)

    boxes = {}
    if output["OUTPUT"] == "copied":
        boxes["dst"] = Boxes(limit("WARP_ROWS"), row_bytes(choice.columns))
    for name, lines, part in zip(FACTORS, choice[:2], slices, strict=True):
        across = step, row_bytes(lines, is_narrow=part.is_narrow)
        rows, length = across if part.is_across else (lines, step_bytes)
        boxes[name] = Boxes(rows // cluster if name == "weights" else rows, length)
    clusters = min(tiling.tiles(product), max(units * choice.resident // cluster, 1))
    grid = clusters * cluster, (choice.teams * limit("TEAM_SIZE") + WARP, 1)
    return Arrangement(tiling, boxes, Call(constants, {}, {"shared": Local(nbytes)}), grid)


def _local_memory(
    builder: Builder, kernel: str, choice: Choice, step_bytes: int, has_operand: int
) -> tuple[int, int]:
    """The stages, and the bytes of all that a work-group keeps."""
    limit = partial(builder.limit, kernel)
    stage = (choice.rows + choice.columns) * step_bytes + 2 * limit("BARRIER_BYTES")
    least = limit("WARPS_IN_TEAM") * limit("LEAST_OUTPUT_BYTES")
    rest = max(2 * choice.sums if has_operand else 0, least) + limit("BIAS_BYTES")
    rest *= choice.teams
    room = (builder.target.local_memory + RESERVED_BYTES) // choice.resident - RESERVED_BYTES
    stages = min((room - rest) // stage, _MOST_STAGES)
    return stages, stages * stage + rest
