"""Launches of spirv/ops/attention_wgmma.cl: attention whose tensors Hopper copies in bulk."""

from __future__ import annotations

import math
from typing import NamedTuple

from ... import dtypes
from ..._kernels.plan import ALIGNMENT, Local
from ...memory_desc import MemoryDesc
from ..core.builder import MOST_REGISTERS, UNIT_REGISTERS, Builder, NotMeant, Unsuitable
from ..core.contracts import Call, Pointer
from ..core.space import Operand, Struct, ceil_div
from ..matrix.product import steps
from ..matrix.tensor_maps import NO_MAP, Boxes, batch_strides, can_map, tensor_map
from ..movement.reorder import relayout
from .gpu import RESERVED_BYTES
from .problem import GRADIENTS, ROLES, Cut, Problem, describe, is_full_mask, launch, limits_of

KERNEL = "attention_wgmma"

# With fewer queries, the rows of a whole group fill mma's smaller tiles better.
_LEAST_QUERIES = 32
# Where mma would split its keys into so many parts of so many keys, inference is faster there.
_MANY_PARTS, _LONG_PART = 4, 512
_MOST_STAGES = 4
# Up to so many streamed lines, the start and the end of a backward tile take much of its time.
_SHORT = 512
_BLOCK, _BOX = 64, 64
_RESULTS = ("dst", *GRADIENTS)


class Choice(NamedTuple):
    """The constants of spirv/loops/gpu/attention_hopper_loop.h, and how many work-groups share a
    compute unit. They take as many stages as that leaves room for."""

    teams: int
    step: int
    overlaps: bool = False
    takes_turns: bool = False
    resident: int = 1


class _Layout(NamedTuple):
    """A choice with its stages, and the local memory that it then takes."""

    choice: Choice
    stages: int
    nbytes: int


def choose(problem: Problem, name: str, units: int) -> Choice:
    """For one of the passes. Where tiles are short, a second work-group hides their ends."""
    width, cut = max(problem.widths), Cut(name, 2 * _BLOCK, folded=False)
    is_sparse = cut.lines(problem) <= _BLOCK or 2 * cut.jobs(problem) <= units
    teams = 1 if is_sparse else 2
    streamed = problem.rows if name == "keys" else problem.keys
    has_full_mask = is_full_mask(problem, cut)
    step = 64 if streamed <= 64 or has_full_mask else 128
    if width > 128:
        if name == "forward":
            return Choice(teams, 64, overlaps=not has_full_mask, takes_turns=teams > 1)
        return Choice(teams if width <= 192 else 1, 64)
    if width > 64:
        if is_sparse:
            return Choice(1, 64, overlaps=name == "forward", resident=2)
        if name == "forward":
            return Choice(2, step, overlaps=True, takes_turns=True)
        return Choice(2, step if name == "queries" else 64)
    if name == "forward":
        return (
            Choice(1, step, resident=2)
            if is_sparse
            else Choice(2, step, resident=2 - has_full_mask)
        )
    return Choice(1, step, resident=2) if is_sparse or streamed <= _SHORT else Choice(2, step)


def hopper(builder: Builder, problem: Problem) -> None:
    """Either pass."""
    if problem.dtype == dtypes.F32:
        raise NotMeant("it does not multiply f32")
    if problem.queries < _LEAST_QUERIES or not problem.keys:
        raise NotMeant("it has too few queries for a tile")
    jobs = Cut("forward", _BLOCK, folded=False).jobs(problem)
    parts = min(builder.target.compute_units // jobs, problem.keys // _LONG_PART)
    if parts >= _MANY_PARTS and not problem.is_training:
        raise NotMeant("only split keys would fill the device")
    if "key_lengths" in problem.tensors:
        raise Unsuitable("the keys end early, and bulk copies would read past key_lengths")
    layouts = {name: _lay_out(builder, problem, name) for name in problem.all_passes}
    moved = _moved_tensors(builder, problem)
    copies = {name: builder.scratch(MemoryDesc(t.shape, t.dtype)) for name, t in moved.items()}
    for name, tensor in moved.items():
        if name not in _RESULTS:
            relayout(builder, copies[name], tensor)
    for name in problem.passes:
        _take_pass(builder, problem.with_tensors(**copies), name, layouts[name])
    for name, tensor in moved.items():
        if name in _RESULTS:
            relayout(builder, tensor, copies[name])


def _moved_tensors(builder: Builder, problem: Problem) -> dict[str, Operand]:
    """Those that go through scratch memory, because they cannot be copied in bulk.

    Only training has any: there, what just one of the passes knows must not decide the unit.
    """
    moved = {
        role: tensor
        for name in problem.passes
        for role in filter(None, ROLES[name])
        if not (_has_whole_lines(tensor := problem.tensors[role]) and builder.is_aligned(tensor))
    }
    is_meant = all(_has_whole_lines(problem.tensors[name]) for name in ("query", "key", "value"))
    if moved and not (problem.is_training and is_meant):
        raise Unsuitable(f"the last axis of {min(moved)} is not contiguous in aligned 16 bytes")
    return moved


def _has_whole_lines(tensor: Operand) -> bool:
    """Whether it has a map, if it starts on 16 bytes."""
    *outer, step = steps(tensor)
    nbytes = math.gcd(*outer, tensor.shape[-1]) * tensor.dtype.itemsize
    return step == 1 and nbytes % ALIGNMENT == 0 and can_map(tensor)


def _lay_out(builder: Builder, problem: Problem, name: str) -> _Layout:
    limit = limits_of(builder, KERNEL)
    choice = choose(problem, name, builder.target.compute_units)
    d, e = (ceil_div(width, _BOX) for width in problem.widths)
    warps = choice.teams * limit("TEAM_SIZE") // limit("WARP")
    own = choice.teams * (max(d, e) if name == "forward" else d + e) * _BLOCK * limit("LINE_BYTES")
    fixed = limit("BARRIERS_BYTES") + own + warps * problem.planes(name) * choice.step * 4
    room = (builder.target.local_memory + RESERVED_BYTES) // choice.resident - RESERVED_BYTES
    stage = (d + e) * choice.step * limit("LINE_BYTES")
    room -= 0 if builder.target.capability else limit("BANKS_BYTES")
    stages = min((room - fixed) // stage, _MOST_STAGES)
    if stages < 1:
        raise Unsuitable("the heads are too wide for this device's local memory")
    return _Layout(choice, stages, fixed + stages * stage + limit("BANKS_BYTES"))


def _matrix_steps(tensor: Operand) -> Struct:
    """Steps along the third axis of its map."""
    strides = batch_strides(tensor)["batch"]
    assert isinstance(strides, list)
    return {"batch": strides[1], "head": strides[0], "line": 0, "column": 0}


def _take_pass(builder: Builder, problem: Problem, name: str, layout: _Layout) -> None:
    limit = limits_of(builder, KERNEL)
    choice, stages, nbytes = layout
    cut = Cut(name, choice.teams * _BLOCK, folded=False)
    slots = cut.slots(problem)
    with builder.narrowed():
        arguments = builder.contract(KERNEL).arguments
    maps: dict[str, Pointer] = {n: NO_MAP for n in arguments if n.endswith("_map")}
    lines = {"own": _BLOCK, "streamed": choice.step, "result": limit("WARP_LINES")}
    for slot, tensor in slots.items():
        boxes = Boxes(lines[slot.partition("_")[0]], limit("LINE_BYTES"))
        maps[f"{slot}_map"] = tensor_map(tensor, arguments.index(slot), boxes)
    described = describe(builder, problem, cut)
    described += Call(params={slot: _matrix_steps(tensor) for slot, tensor in slots.items()})

    d, e = (ceil_div(width, _BOX) for width in problem.widths)
    items = choice.teams * limit("TEAM_SIZE")
    registers = UNIT_REGISTERS // (items * choice.resident) // 8 * 8
    constants = {
        "TEAMS": choice.teams,
        "STEP": choice.step,
        "STAGES": stages,
        "OVERLAPS": choice.overlaps and stages > 1,
        "TAKES_TURNS": choice.takes_turns and choice.overlaps and choice.teams > 1,
        "REGISTERS": min(registers, MOST_REGISTERS),
    }

    results = {"forward": [(0, e)], "queries": [(d, 0)], "keys": [(d, e)]}[name]
    if name == "keys" and d + e > limit("MAX_BOXES"):
        results = [(d, 0), (0, e)]
    per_box = _BOX // limit("FRAGMENT")
    for d_boxes, e_boxes in results:
        quads = {"D_QUADS": d_boxes * per_box, "E_QUADS": e_boxes * per_box}
        call = Call(constants | quads, {}, {**maps, "shared": Local(nbytes)})
        launch(builder, KERNEL, described, call, cut.jobs(problem), items)
