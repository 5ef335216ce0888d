"""Attention as its kernels see it, and the launch of one pass; see spirv/common/attention.h."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from ... import dtypes
from ..._kernels.plan import ALIGNMENT
from ..core.builder import Builder, type_code
from ..core.contracts import Call, code
from ..core.space import Operand, Struct, axes_of, ceil_div
from ..matrix.product import steps

_ANY = "attention_notes"
_SLOTS = ("own_d", "own_e", "streamed_d", "streamed_e", "result_d", "result_e")
ROLES = {
    "forward": ("query", None, "key", "value", None, "dst"),
    "queries": ("query", "diff_dst", "key", "value", "diff_query", None),
    "keys": ("key", "value", "query", "diff_dst", "diff_key", "diff_value"),
}
GRADIENTS = ("diff_query", "diff_key", "diff_value")
# Launches of more would need a second dimension.
_MOST_JOBS = 1 << 21
# The streamed lines of so many bytes stay in the cache that a GPU's compute units share.
_SECTION_BYTES = 16 << 20
_MOST_IN_SECTION = 1024
# Outside this range a scale is applied to the scores, and not to their differences.
_LEAST_SCALE, _GREATEST_SCALE = 2.0**-20, 2.0**20


@dataclass(frozen=True)
class Problem:
    """`tensors` go by the primitives' names, and all but `key_lengths` have four axes."""

    tensors: Mapping[str, Operand]
    scale: float
    causal: str | None

    @property
    def dtype(self) -> dtypes.DType:
        return self.tensors["query"].dtype

    @property
    def batches(self) -> int:
        return self.tensors["query"].shape[0]

    @property
    def heads(self) -> int:
        return self.tensors["query"].shape[1]

    @property
    def queries(self) -> int:
        return self.tensors["query"].shape[2]

    @property
    def key_heads(self) -> int:
        return self.tensors["key"].shape[1]

    @property
    def keys(self) -> int:
        return self.tensors["key"].shape[2]

    @property
    def widths(self) -> tuple[int, int]:
        """D and E."""
        return self.tensors["key"].shape[3], self.tensors["value"].shape[3]

    @property
    def group(self) -> int:
        """The query heads of each key head."""
        return self.heads // self.key_heads

    @property
    def rows(self) -> int:
        """The queries of a whole group."""
        return self.group * self.queries

    @property
    def is_backward(self) -> bool:
        return "diff_dst" in self.tensors

    @property
    def is_training(self) -> bool:
        """Whether there is a backward pass. It exponentiates the gap between its scores and the
        forward pass's, so both must take the same unit, and round alike."""
        return "workspace" in self.tensors

    @property
    def passes(self) -> tuple[str, ...]:
        """Those in ROLES that this primitive runs."""
        return ("queries", "keys") if self.is_backward else ("forward",)

    @property
    def all_passes(self) -> tuple[str, ...]:
        """Those that its unit must suit."""
        return tuple(ROLES) if self.is_training else self.passes

    def planes(self, name: str) -> int:
        """The floats of local memory for each line that a GPU's pass streams, at most."""
        return 3 if name == "keys" else int("mask" in self.tensors)

    def with_tensors(self, **tensors: Operand) -> Problem:
        return replace(self, tensors={**self.tensors, **tensors})


class Cut(NamedTuple):
    """The jobs of one of the passes in ROLES. The heads of a group are `folded` into its rows."""

    name: str
    tile_lines: int
    parts: int = 1
    folded: bool = True

    def lines(self, problem: Problem) -> int:
        """Those that the jobs of one head own."""
        if self.name == "keys":
            return problem.keys
        return problem.rows if self.folded else problem.queries

    def head_step(self, problem: Problem) -> int:
        """The query heads of a job."""
        return problem.group if self.folded or self.name == "keys" else 1

    def tiles(self, problem: Problem) -> int:
        return ceil_div(self.lines(problem), self.tile_lines)

    def jobs(self, problem: Problem) -> int:
        heads = problem.batches * problem.heads // self.head_step(problem)
        return heads * self.tiles(problem) * self.parts

    def slots(self, problem: Problem) -> dict[str, Operand]:
        """The tensors by the kernels' names."""
        names = zip(_SLOTS, ROLES[self.name], strict=True)
        return {slot: problem.tensors[name] for slot, name in names if name}


def limits_of(builder: Builder, kernel: str) -> Callable[[str], int]:
    """The macros of a kernel, which has one binary for tensors of any size."""
    with builder.narrowed():
        limits = builder.contract(kernel).limits
    return lambda name: int(limits[name])


def lanes_of(builder: Builder, problem: Problem) -> int:
    """The columns that move together."""
    return builder.full_lanes(problem.tensors["query"])


def steps_of(tensor: Operand | None) -> Struct | None:
    """The Steps of spirv/common/attention.h."""
    names = ("batch", "head", "line", "column")
    return dict(zip(names, steps(tensor), strict=True)) if tensor else None


def is_whole(builder: Builder, tensor: Operand, lanes: int) -> bool:
    """Whether vectors of `lanes` columns move in one piece."""
    *outer, step = steps(tensor)
    if builder.target.has_simd:
        return step == 1
    is_aligned = builder.aligned_lanes(tensor, outer) * tensor.dtype.itemsize == ALIGNMENT
    return step == 1 and is_aligned and tensor.shape[-1] % lanes == 0


def is_full_mask(problem: Problem, cut: Cut) -> bool:
    """Whether there is a mask that differs between the rows of a job."""
    mask = problem.tensors.get("mask")
    _, by_head, by_query, _ = steps(mask) if mask else (0, 0, 0, 0)
    return bool(by_query or (by_head and cut.head_step(problem) > 1))


def _options(
    builder: Builder, problem: Problem, cut: Cut, slots: Mapping[str, Operand], lanes: int
) -> dict[str, bool]:
    mask = problem.tensors.get("mask")
    by_row = is_full_mask(problem, cut)
    results = [tensor for slot, tensor in slots.items() if slot.startswith("result")]
    inputs = [tensor for slot, tensor in slots.items() if not slot.startswith("result")]
    whole = partial(is_whole, builder, lanes=lanes)
    return {
        "TOP_LEFT": problem.causal == "top_left",
        "BOTTOM_RIGHT": problem.causal == "bottom_right",
        "KEY_LENGTHS": "key_lengths" in problem.tensors,
        "KEY_MASK": bool(mask) and not by_row,
        "FULL_MASK": by_row,
        "SCALES_FIRST": bool(mask) or not _LEAST_SCALE <= problem.scale <= _GREATEST_SCALE,
        "KEEPS_TOTALS": problem.is_training and not problem.is_backward,
        "F32_RESULTS": any(tensor.dtype != problem.dtype for tensor in results),
        "WHOLE_MASK": bool(mask and steps(mask)[3] == 1),
        "WHOLE_INPUTS": all(map(whole, inputs)),
        "WHOLE_RESULTS": all(map(whole, results)),
    }


def _section(builder: Builder, problem: Problem, cut: Cut) -> int:
    """Only causal tiles differ in length, and a CPU's threads share no work ahead of time."""
    if not (problem.causal and builder.target.has_teams):
        return 1
    streamed = problem.rows if cut.name == "keys" else problem.keys
    nbytes = max(streamed * sum(problem.widths) * problem.dtype.itemsize, 1)
    sharing = problem.group // cut.head_step(problem)
    most = min(max(_SECTION_BYTES // nbytes, 1) * sharing, _MOST_IN_SECTION)
    heads = problem.batches * problem.heads // cut.head_step(problem)
    return max(n for n in range(1, most + 1) if heads % n == 0)


def describe(
    builder: Builder,
    problem: Problem,
    cut: Cut,
    slots: Mapping[str, Operand] | None = None,
    lanes: int | None = None,
) -> Call:
    """What every kernel takes, with `params` as the members of Attention but for `first_job`."""
    slots = cut.slots(problem) if slots is None else slots
    lanes = lanes or lanes_of(builder, problem)
    options = _options(builder, problem, cut, slots, lanes)
    mask, lengths = problem.tensors.get("mask"), problem.tensors.get("key_lengths")
    constants: dict[str, int | str] = {
        "PASS": cut.name,
        "LANES": lanes,
        "DATA_TYPE": type_code(problem.dtype),
        "D_WIDTH": problem.widths[0],
        "E_WIDTH": problem.widths[1],
        "MASK_TYPE": type_code(mask.dtype) if mask else 0,
        "OPTIONS": sum(code(_ANY, name) for name, is_set in options.items() if is_set),
    }
    params = {
        "batches": problem.batches,
        "query_heads": problem.heads,
        "queries": problem.queries,
        "keys": problem.keys,
        **axes_of(
            fold=problem.group if cut.folded else 1,
            group=problem.group,
            parts=cut.parts,
            section=_section(builder, problem, cut),
            tiles=cut.tiles(problem),
            heads=problem.heads // cut.head_step(problem),
        ),
        "head_step": cut.head_step(problem),
        "tile_lines": cut.tile_lines,
        "scale": problem.scale,
        "to_log2": math.log2(math.e) * (1.0 if options["SCALES_FIRST"] else problem.scale),
        "lengths_step": steps(lengths)[0] if lengths else 0,
        **{slot: steps_of(slots.get(slot)) for slot in _SLOTS},
        "mask": steps_of(mask),
    }
    pointers = {slot: slots.get(slot) for slot in _SLOTS}
    pointers |= {"mask": mask, "key_lengths": lengths, "notes": problem.tensors.get("notes")}
    pointers["totals"] = problem.tensors.get("workspace")
    return Call(constants, params, pointers)


def launch(
    builder: Builder, kernel: str, described: Call, own: Call, jobs: int, group_size: int
) -> None:
    """A work-group for each of `jobs`. `own` has what the kernel takes beside `describe`'s."""
    # A CPU's sums stay in its caches.
    tensors = (t for name, t in (described + own).pointers.items() if not name.endswith("_sums"))
    nbytes = sum(tensor.nbytes for tensor in tensors if isinstance(tensor, Operand))
    most = builder.by_schedule(cpu=jobs, gpu=_MOST_JOBS)
    for first in range(0, jobs, most):
        count = min(jobs - first, most)
        call = (described + Call(params={"first_job": first})).within("attention") + own
        with builder.narrowed():
            builder.launch(kernel, call, count, (group_size, 1), nbytes * count // jobs)
