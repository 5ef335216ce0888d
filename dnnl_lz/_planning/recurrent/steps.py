"""The launches of one layer's steps, forward or backward, on spirv/common/rnn.h."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from ..._kernels import manifest
from ..._kernels.plan import Launch
from ..._kernels.target import Target
from ..core.builder import Builder, type_code
from ..core.contracts import Call, Value, code, limit
from ..core.planner import Implementations
from ..core.space import Operand, Struct, axes_of, ceil_div
from . import steps_cpu, steps_gpu
from .division import METHODS, Division
from .network import Extents, Network
from .storage import zero_row_ends
from .unfused import StepProduct
from .views import permuted, split

_ARRAYS, _USERS_ARRAYS, _ARRAY_BITS, _ABSENT = (
    limit("rnn_forward", name) for name in ("ARRAYS", "USERS_ARRAYS", "ARRAY_BITS", "ABSENT")
)
_ORDINALS = ("first", "second")


class Phase(NamedTuple):
    """`operand` [D, times, N, depth] times `weights` [D, depth, columns]."""

    operand: Operand
    weights: Operand


def choose(
    target: Target, net: Network, *, backward: bool, methods: Collection[str] = METHODS
) -> Division:
    """The division with the shortest steps."""
    divisions = steps_gpu.divisions if target.has_teams else steps_cpu.divisions
    some = replace(net, rows=max(net.rows, 1))
    choices = divisions(target, some, net.phases(backward=backward))
    return min((pair for pair in choices if pair[1].method in methods), key=lambda p: p[0])[1]


def implementations(
    target: Target, net: Network, plan: Callable[[Steps, Builder], None], *, backward: bool
) -> Implementations:
    """The ways to follow `plan`: the best, and the one that takes any alignment."""
    best = choose(target, net, backward=backward)
    general = choose(target, net, backward=backward, methods=["unfused"])
    return [
        (division.method + division.suffix, partial(plan, Steps(net, division, backward)))
        for division in dict.fromkeys([best, general])
    ]


@dataclass(frozen=True)
class Steps:
    """The steps of each layer of `net`."""

    net: Network
    division: Division
    backward: bool

    @property
    def is_fused(self) -> bool:
        """Whether its own kernel takes the products."""
        return self.division.method != "unfused"

    def launch(
        self, builder: Builder, arrays: Mapping[str, Operand | None], phases: Sequence[Phase]
    ) -> None:
        """`arrays` are [D, times, N, units], and go by the kernel's names."""
        if self.net.rows:
            present = {name: array for name, array in arrays.items() if array}
            (self._fused if self.is_fused else self._unfused)(builder, present, phases)

    def ready(self, builder: Builder, *operands: Operand | None) -> None:
        """Prepares whole arrays that hold the operands of phases."""
        for operand in dict.fromkeys(operands if self.is_fused else ()):
            if operand:
                zero_row_ends(builder, operand)

    def _turns(self, first: int, count: int, direction: int) -> Struct:
        directions = {"direction": direction, "directions": self.division.directions}
        return {"first": first, "end": first + count, **directions}

    def _fused(
        self, builder: Builder, arrays: Mapping[str, Operand], phases: Sequence[Phase]
    ) -> None:
        net, pointers = self.net, {}
        for name, phase, sizes in zip(_ORDINALS, phases, self._extents, strict=False):
            weights = permuted(split(phase.weights, 2, sizes.gates), 0, 2, 1, 3)
            pointers[f"{name}_weights"] = self.division.pack(builder, weights)
            pointers[f"{name}_operand"] = phase.operand
        gates = [sizes.gates for sizes in self._extents]
        call = self._call(builder, arrays, phases, gates) + Call(pointers=pointers)
        if self.division.method == "whole":
            builder.launches.append(self._planned(builder, call, range(len(phases)), net.steps + 1))
            return
        launches = [self._planned(builder, call, [n], 1) for n in range(len(phases))]
        starts = range(0, net.directions, self.division.directions)
        for direction, turn, launch in itertools.product(starts, range(net.steps + 1), launches):
            self._append(builder, launch, turn, direction)

    def _unfused(
        self, builder: Builder, arrays: Mapping[str, Operand], phases: Sequence[Phase]
    ) -> None:
        net, pairs = self.net, zip(phases, self._extents, strict=True)
        products = [StepProduct.of(builder, net, *phase, sizes) for phase, sizes in pairs]
        rooms, counts = [p.room(builder) for p in products], [p.count for p in products]
        calls = [self._call(builder, {**arrays, "products": r}, phases, counts) for r in rooms]
        launches = [self._planned(builder, call, [n], 1) for n, call in enumerate(calls)]
        for turn, n in itertools.product(range(net.steps + 1), range(len(phases))):
            step = net.steps - turn - n if self.backward else turn - 1
            if 0 <= step < net.steps:
                times = (step if d < net.first_reversed else net.steps - 1 - step for d in (0, 1))
                first, second = (time & self._slot_mask for time in times)
                products[n].launch(builder, rooms[n], (first, second))
            self._append(builder, launches[n], turn, 0)

    def _append(self, builder: Builder, launch: Launch, turn: int, direction: int) -> None:
        contract = manifest.contract(launch.kernel, builder.target, launch.wide)
        params, _, *others = launch.args
        turns = contract.pack("Turns", self._turns(turn, 1, direction))
        builder.launches.append(replace(launch, args=(params, turns, *others)))

    @property
    def _extents(self) -> tuple[Extents, ...]:
        return self.net.phases(backward=self.backward)

    @property
    def _slot_mask(self) -> int:
        return -1 if self.net.training else 1

    def _call(
        self,
        builder: Builder,
        arrays: Mapping[str, Operand],
        phases: Sequence[Phase],
        gates: Sequence[int],
    ) -> Call:
        net, lengths = self.net, builder.optional("lengths")
        layouts: list[Struct | None] = [None] * _ARRAYS
        types = [_ABSENT] * _USERS_ARRAYS
        for name, array in arrays.items():
            place = code("rnn_forward", name)
            layouts[place] = _layout(array)
            if place < _USERS_ARRAYS:
                types[place] = type_code(array.dtype)
        constants: dict[str, int | str] = {
            "CELL": net.cell.kind,
            "ACTIVATION": net.activation,
            "ARRAY_TYPES": sum(kind << n * _ARRAY_BITS for n, kind in enumerate(types)),
            "STATE_TYPE": type_code(phases[0].operand.dtype),
            "PROJECTS": net.projects,
            "HAS_LENGTHS": lengths is not None,
            "TRAINING": net.training,
            "SUMS_GIVEN": not self.is_fused,
        }
        params: dict[str, object] = {
            "layouts": layouts,
            "second": None,
            "first_reversed": net.first_reversed,
            "steps": net.steps,
            "rows": net.rows,
            "row_share": self.division.rows,
            "units": net.units,
            "slot_mask": self._slot_mask,
            "lengths_step": lengths.strides[0] if lengths else 0,
            "alpha": net.alpha,
        }
        for n, (phase, sizes) in enumerate(zip(phases, self._extents, strict=True)):
            params[_ORDINALS[n]] = {
                "operand": _layout(phase.operand),
                "depth": self.division.depth(sizes.depth),
                "units": sizes.units,
                "share": self.division.units[n],
                "gates": gates[n],
            }
        return Call(constants, params, {**arrays, "lengths": lengths})

    def _planned(self, builder: Builder, call: Call, phases: Sequence[int], turns: int) -> Launch:
        """A launch of the first `turns`, which is not yet in the plan."""
        net, division, every = self.net, self.division, self._extents
        extents = [every[n] for n in phases]
        unit_parts = max(ceil_div(every[n].units, division.units[n]) for n in phases)
        row_parts = ceil_div(net.rows, division.rows)
        own = Call(
            {"PHASES": sum(1 << n for n in phases)},
            axes_of(unit_parts=unit_parts, row_parts=row_parts),
            {"turns": Value("Turns", self._turns(0, turns, 0))},
        )
        own += division.call(builder, every, max(sizes.gates for sizes in extents))
        kernel = f"rnn_{'backward' if self.backward else 'forward'}{division.suffix}"
        weights = sum(e.depth * e.gates * e.units for e in extents) * net.dtype.itemsize
        gates = 4 * turns * net.rows * net.cell.gates * net.units
        nbytes = division.directions * (weights * self.is_fused + gates)
        groups = division.directions * row_parts * unit_parts
        builder.launch(kernel, call + own, groups, (division.group_size, 1), nbytes)
        return builder.launches.pop()


def _layout(array: Operand) -> Struct:
    return dict(zip(("direction", "time", "row", "unit"), array.strides, strict=True))
