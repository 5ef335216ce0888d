"""A forward pass with too few rows to fill the device: its keys are split, and the parts merged."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ...memory_desc import MemoryDesc
from ..core.builder import GROUP_SIZE, Builder
from ..core.contracts import Call
from ..core.space import ceil_div, power_of_two_above, round_up
from .problem import Cut, Problem, describe, launch

# There are never more jobs than for so many waves, which bounds the scratch memory.
_MOST_WAVES = 4


def count_parts(problem: Problem, jobs: int, at_once: int, overhead: int) -> int:
    """The parts with which `jobs` end soonest, if the device runs so many `at_once`.

    Starting and ending a job takes as long as `overhead` keys, and the merging twice that.
    """

    def keys_in_turn(parts: int) -> int:
        each = ceil_div(problem.keys, parts) + overhead
        return ceil_div(jobs * parts, at_once) * each + 2 * overhead * (parts > 1)

    most = min(_MOST_WAVES * at_once // jobs, problem.keys // overhead)
    return min(range(1, max(most, 1) + 1), key=keys_in_turn)


def in_parts(
    builder: Builder, problem: Problem, parts: int, forward: Callable[[Problem], None]
) -> None:
    """Has `forward` launch that many parts, and merges them if there are several."""
    if parts == 1:
        forward(problem)
        return
    rows, width = (parts * problem.batches, problem.heads, problem.queries), problem.widths[1]
    results = builder.scratch(MemoryDesc((*rows, round_up(width, builder.width)), "f32"))
    totals = builder.scratch(MemoryDesc((*rows, 2), "f32"))
    forward(problem.with_tensors(dst=replace(results, shape=(*rows, width)), workspace=totals))

    across = builder.by_schedule(cpu=1, gpu=power_of_two_above(ceil_div(width, builder.width)))
    down = builder.by_schedule(cpu=1, gpu=min(power_of_two_above(parts), GROUP_SIZE // across))
    cut = Cut("forward", 1, folded=False)
    own = Call(
        {"ACROSS": across, "DOWN": down},
        {"parts": parts},
        {"part_results": results, "part_totals": totals},
    )
    described = describe(builder, problem, cut, {"result_e": problem.tensors["dst"]}, builder.width)
    launch(builder, "attention_merge", described, own, cut.jobs(problem), across * down)
