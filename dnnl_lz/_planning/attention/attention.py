"""The ways to plan attention, forward and backward."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ..._kernels.target import Target
from ...memory_desc import MemoryDesc
from ..core.builder import GROUP_SIZE, Builder
from ..core.contracts import Call, limit
from ..core.planner import Implementations
from ..core.space import ceil_div, power_of_two_above
from ..matrix.product import with_rank
from ..movement.weighted_sum import fill
from . import cpu, gpu
from .hopper import hopper
from .problem import GRADIENTS, Cut, Problem, describe, lanes_of, launch

MAX_WIDTH = limit("attention_notes", "MAX_WIDTH")
# Of the keys, and of the queries of all heads and batches, which the kernels count in 32 bits.
MAX_LINES = 2**30

_ARGUMENTS = ("query", "key", "value", "mask", "key_lengths", "dst", "workspace", "diff_dst")
_CPU_NOTES = 512
# The most work-items of a GPU that share the Note of a row.
_NOTES_TEAM = 8

Method = Callable[[Builder, Problem], None]


@dataclass(frozen=True)
class Attention:
    """Plans whichever pass its builder has the arguments of."""

    scale: float
    causal: str | None

    def implementations(self, target: Target) -> Implementations:
        """The ways to plan it."""
        loop, units, last = {
            "cpu": (cpu.blocked, cpu.INSTRUCTIONS, "blocked"),
            "gpu": (gpu.tiled, tuple(gpu.UNITS), "tiled"),
        }[target.schedule]
        methods: dict[str, Method] = {}
        if target.has_simd:
            methods["few_rows"] = cpu.few_rows
        elif "wgmma" in target.matrix_instructions:
            methods["wgmma"] = hopper
        for name in units:
            if name in target.matrix_instructions:
                methods[name] = partial(loop, instruction=name)
        methods[last] = partial(loop, instruction=None)
        return tuple((name, partial(self._plan, method)) for name, method in methods.items())

    def _plan(self, method: Method, builder: Builder) -> None:
        given = builder.optionals(*_ARGUMENTS, *GRADIENTS)
        tensors = {name: tensor for name, tensor in given.items() if tensor is not None}
        if "mask" in tensors:
            tensors["mask"] = with_rank(tensors["mask"], 4)
        problem = Problem(tensors, self.scale, self.causal)
        if not problem.is_backward:
            method(builder, problem)
        elif tensors["query"].size and problem.keys:
            method(builder, _with_notes(builder, problem))
        else:
            for name in GRADIENTS:
                fill(builder, tensors[name], 0.0)


def _with_notes(builder: Builder, problem: Problem) -> Problem:
    rows = problem.tensors["query"].shape[:3]
    problem = problem.with_tensors(notes=builder.scratch(MemoryDesc((*rows, 4), "f32")))
    vectors = power_of_two_above(ceil_div(problem.widths[1], lanes_of(builder, problem)))
    team = builder.by_schedule(cpu=1, gpu=min(vectors, _NOTES_TEAM))
    cut = Cut("queries", builder.by_schedule(cpu=_CPU_NOTES, gpu=GROUP_SIZE // team), folded=False)
    slots = {"own_e": problem.tensors["diff_dst"], "result_e": problem.tensors["dst"]}
    described, size = (
        describe(builder, problem, cut, slots),
        builder.by_schedule(cpu=1, gpu=GROUP_SIZE),
    )
    launch(builder, "attention_notes", described, Call({"TEAM": team}), cut.jobs(problem), size)
    return problem
