"""Launches of a CPU's attention: spirv/loops/cpu/attention_loop.h, and ops/attention_rows.cl."""

from __future__ import annotations

from dataclasses import replace

from ...memory_desc import MemoryDesc
from ..core.builder import CPU_WIDTH, Builder, NotMeant
from ..core.contracts import Call
from ..core.space import Operand, ceil_div, even_part, round_up
from ..matrix.blocked import Unit, unit_with
from ..matrix.product import Arithmetic
from ..movement.weighted_sum import MAX_SOURCES, Arithmetic as Addition, add_up, terms_of
from .parts import count_parts, in_parts
from .problem import Cut, Problem, describe, launch, limits_of, steps_of

INSTRUCTIONS = ("amx", "avx512_bf16")
_PORTABLE, _ROWS = "attention_blocked", "attention_rows"

_FEW_ROWS = 8
# The words of a tile's copies and sums that stay in the second-level cache beside a block of keys.
_CACHED_WORDS = 96 * 1024
# Packing a key costs as much as multiplying it by so many rows.
_PACKING_COST = 16
# Waking the threads for a launch takes as long as so many multiplications.
_LAUNCH_TERMS = 1 << 17
# With more work-items than threads, a thread that is held up leaves its work to the others.
_ITEMS_PER_THREAD = 4
# The sums of the parts of heads take at most so many times the bytes of the arguments.
_SUMS_PER_ARGUMENT = 8
# By the vectors across a panel: the time of each, which is longer where a load feeds fewer.
_VECTOR_COSTS = {4: 1.0, 3: 1.02, 2: 1.15, 1: 1.8}


def few_rows(builder: Builder, problem: Problem) -> None:
    """Inference that is bound by reading the keys and the values."""
    if problem.is_training:
        raise NotMeant("it has no backward pass")
    if problem.rows > _FEW_ROWS:
        raise NotMeant("it has rows enough for vectors of them")
    limit = limits_of(builder, _ROWS)
    rows = even_part(problem.rows, limit("MAX_ROWS"))
    held = limit("MAX_HELD") if builder.target.can_use("avx512") else limit("MAX_HELD") // rows
    _forward(builder, problem, _ROWS, rows, Call({"ROWS": rows, "HELD": held}))


def _forward(builder: Builder, problem: Problem, kernel: str, tile_lines: int, own: Call) -> None:
    cut = Cut("forward", tile_lines)
    overhead = ceil_div(_LAUNCH_TERMS, max(tile_lines, _PACKING_COST) * sum(problem.widths))
    threads = builder.target.compute_units
    parts = count_parts(problem, cut.jobs(problem), threads, max(overhead, 4 * CPU_WIDTH))
    cut = cut._replace(parts=parts)

    def launch_parts(problem: Problem) -> None:
        launch(builder, kernel, describe(builder, problem, cut), own, cut.jobs(problem), 1)

    in_parts(builder, problem, parts, launch_parts)


def blocked(builder: Builder, problem: Problem, instruction: str | None) -> None:
    """Either pass, on the unit that has `instruction` or on the one that needs none."""
    arithmetic = Arithmetic(problem.dtype, problem.dtype, frozenset(), "strict")
    unit = unit_with(builder.target, arithmetic, instruction)
    kernel = "attention_x86" if instruction and not builder.target.emulates else _PORTABLE
    vectors = _vectors(unit, problem)
    strip = limits_of(builder, kernel)("TILE_STRIP" if unit.registers == "TILES" else "MAX_STRIP")
    constants: dict[str, int | str] = {
        "WORD": unit.word,
        "REGISTER_KIND": unit.registers,
        "VECTORS": vectors,
        "STRIP": strip,
    }
    lines = _tile_lines(builder, problem, vectors * CPU_WIDTH, strip)
    if problem.is_backward:
        _backward(builder, problem, kernel, lines, vectors * CPU_WIDTH, Call(constants))
    else:
        own = Call(constants, dict.fromkeys(("jobs", "all_jobs", "diff_key")))
        _forward(builder, problem, kernel, lines, own)


def _vectors(unit: Unit, problem: Problem) -> int:
    """Panels run along the rows, and in two of a backward pass's five products along the widths."""
    if unit.registers != "WHOLE_VECTORS":
        return unit.vectors(problem.rows)

    def cost(vectors: int) -> float:
        panel = vectors * CPU_WIDTH
        terms = round_up(problem.rows, panel) * (sum(problem.widths) + problem.widths[0])
        if problem.is_backward:
            terms += problem.rows * sum(round_up(width, panel) for width in problem.widths)
        return terms * _VECTOR_COSTS[vectors]

    return min(_VECTOR_COSTS, key=cost)


def _tile_lines(builder: Builder, problem: Problem, panel: int, strip: int) -> int:
    """The tile with which the busiest thread has the least to do."""
    limit, width = limits_of(builder, _PORTABLE), max(problem.widths)
    room = max(round_up(round_up(width, strip), CPU_WIDTH), round_up(width, panel))
    most = min(limit("MAX_TILE_LINES"), limit("TILE_CAPACITY") // room)
    if problem.is_backward:
        most = min(limit("MAX_BACKWARD_LINES"), limit("BACKWARD_CAPACITY") // room)
    copies = 5 if problem.is_backward else 2
    most = max(min(most, _CACHED_WORDS // (copies * width)) // panel, 1)
    panels, heads = ceil_div(problem.rows, panel), problem.batches * problem.key_heads

    def cost(size: int) -> float:
        jobs = heads * ceil_div(panels, size)
        each = panels / ceil_div(panels, size) * panel + _PACKING_COST
        # On average a thread ends half a job before the last.
        return jobs * each + (builder.target.compute_units - 1) * size * panel / 2

    return panel * min({even_part(panels, size) for size in range(1, most + 1)}, key=cost)


def _backward(
    builder: Builder, problem: Problem, kernel: str, tile_lines: int, panel: int, own: Call
) -> None:
    threads, heads = builder.target.compute_units, problem.batches * problem.key_heads
    cut = Cut("queries", tile_lines)
    lines = round_up(problem.keys, limits_of(builder, kernel)("BLOCK_KEYS"))
    pitches = [round_up(width, panel) for width in problem.widths]
    room = _SUMS_PER_ARGUMENT * builder.argument_bytes() // (4 * lines * sum(pitches))
    most = max(min(cut.tiles(problem), min(2 * threads, room) // heads), 1)

    def tiles_in_turn(parts: int) -> int:
        return ceil_div(heads * parts, threads) * ceil_div(cut.tiles(problem), parts)

    cut = cut._replace(parts=min(range(1, most + 1), key=tiles_in_turn))
    jobs = heads * cut.parts
    each = ceil_div(jobs, _ITEMS_PER_THREAD * threads)
    items = ceil_div(jobs, each)
    key_sums, value_sums = (
        builder.scratch(MemoryDesc((items, lines, pitch), "f32")) for pitch in pitches
    )
    diff_key, diff_value = problem.tensors["diff_key"], problem.tensors["diff_value"]
    slots = cut.slots(problem) | {"result_e": diff_value, "result_key": diff_key}
    # A job has all tiles of its heads.
    described = describe(builder, problem, cut._replace(tile_lines=problem.rows), slots)
    described += Call(params={"tile_lines": tile_lines})
    own += Call(
        params={"jobs": each, "all_jobs": jobs, "diff_key": steps_of(diff_key)},
        pointers={"diff_key": diff_key, "key_sums": key_sums, "value_sums": value_sums},
    )
    launch(builder, kernel, described, own, items, 1)
    if cut.parts > 1:
        _add_parts(builder, diff_key, key_sums, cut.parts)
        _add_parts(builder, diff_value, value_sums, cut.parts)


def _add_parts(builder: Builder, dst: Operand, sums: Operand, parts: int) -> None:
    """The parts of each head follow one another in `sums`."""
    size, pitch, _ = sums.strides
    strides = (dst.shape[1] * parts * size, parts * size, pitch, 1)
    left = [
        replace(sums.sliced(0, part, part + 1), shape=dst.shape, strides=strides)
        for part in range(parts)
    ]
    while left:
        now, left = left[:MAX_SOURCES], left[MAX_SOURCES:]
        terms = terms_of(now, [1.0] * len(now))
        add_up(builder, [now[0] if left else dst], terms, Addition.of(terms))
        left = [now[0], *left] if left else []
