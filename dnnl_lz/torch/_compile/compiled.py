"""What AOTAutograd calls in place of a graph: a bounded cache of its plans."""

from __future__ import annotations

import functools
import operator
import threading
import weakref
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo.guards import TensorGuards
from torch.fx import GraphModule
from torch.utils._python_dispatch import _disable_current_modes

from .._compile_report import note_run
from .._leases import lease_of, watch_writers
from .._obstacles import is_plain
from .._products import math_for
from . import freezing
from .layouts import SYMBOLIC, TYPES, Layout, is_strided, numbers_in
from .partition import obstacle
from .plan import Plan, Traced
from .translation import probe

MOST_PLANS = 32
_FAKE = torch._C._TorchDispatchModeKey.FAKE


class Compiled:
    """The arguments at the positions `frozen` are constants for as long as they stay the same."""

    def __init__(
        self,
        module: GraphModule,
        kind: str,
        *,
        visible: int | None = None,
        frozen: Sequence[int] = (),
    ) -> None:
        # AOTAutograd reads this from wrappers, which copy only the attributes of the instance.
        self._boxed_call = True
        nodes = list(module.graph.nodes)
        placeholders = [node for node in nodes if node.op == "placeholder"]
        attributes = {
            node: operator.attrgetter(node.target)(module)
            for node in nodes
            if node.op == "get_attr"
        }
        self._module = module
        traced = [node.meta.get("val") for node in placeholders]
        self._frozen = [
            n for n, x in enumerate(traced) if n in frozen and is_strided(x) and x.dtype in TYPES
        ]
        if self._frozen:
            watch_writers()
        self._varying = [
            n
            for n, value in enumerate(traced)
            if kind == "backward" or any(isinstance(x, SYMBOLIC) for x in numbers_in(value))
        ]
        self._steady = _Steady(
            [n for n, x in enumerate(traced) if is_strided(x) and n not in self._varying]
        )
        values = (node.meta.get("val") for node in nodes)
        devices = {value.device for value in values if isinstance(value, Tensor)}
        # Beside a GPU, the CPU has only a few numbers.
        devices = {device for device in devices if device.type != "cpu"} or devices
        self._traced = Traced(kind, nodes, placeholders, attributes, visible, devices)
        self._plans: OrderedDict[Any, Plan] = OrderedDict()
        self._lock = threading.RLock()

    def __call__(self, arguments: list[Any]) -> Any:
        # DistributedDataParallel runs a graph on fake tensors, to trace the next one.
        if torch._C._get_dispatch_mode(_FAKE) is not None:
            return self._module(*arguments)
        signature = [_signature(arguments[n]) for n in self._varying]
        reason = None
        if self._traced.kind == "backward" and not all(map(_is_in_memory, arguments)):
            reason = "a gradient is no plain tensor"
        state = freezing.State.of([arguments[n] for n in self._frozen])
        key = (tuple(signature), self._steady.signature(arguments), reason, self._settings(), state)
        with self._lock:
            # The most recently used come last.
            plan = self._plans.pop(key, None) or self._make(key, arguments, reason)
            self._plans[key] = plan
            if len(self._plans) > MOST_PLANS:
                self._plans.popitem(last=False)
        note_run(plan.summary)
        return plan(arguments)

    @functools.cached_property
    def _probes(self) -> list[Tensor]:
        return [probe(device) for device in self._traced.devices if not obstacle(device)]

    def _settings(self) -> Hashable:
        """What a plan depends on beside its arguments. A fork takes the devices away."""
        return tuple(
            (obstacle(tensor.device), math_for(tensor, "matmul"), math_for(tensor, "conv"))
            for tensor in self._probes
        )

    def _make(self, key: Any, arguments: list[Any], reason: str | None) -> Plan:
        state: freezing.State = key[-1]
        for old in [old for old in list(self._plans) if state.supersedes(old[-1])]:
            self._plans.pop(old, None)
        positions = self._frozen if state.versions else ()
        frozen = {self._traced.placeholders[n]: arguments[n] for n in positions}
        with freezing.weights(frozen) as weights, _disable_current_modes():
            plan = Plan(self._traced, arguments, weights, reason)
        self._forget_with(key, plan, list(map(lease_of, frozen.values())))
        return plan

    def _forget_with(self, key: Hashable, plan: Plan, leases: Sequence[Any]) -> None:
        """Drops the plan, with its copies of the weights, when one of the `leases` ends."""
        plans = weakref.ref(self._plans)

        def forget(_: object) -> None:
            if kept := plans():
                kept.pop(key, None)

        plan.watchers = [weakref.ref(lease, forget) for lease in leases]


class _Steady:
    """The arguments that seldom change, such as parameters.

    Dynamo does not always notice that one was given other data, with other strides or another type.
    """

    def __init__(self, positions: Sequence[int]) -> None:
        self._positions = positions
        self._latest: tuple[Any, Hashable] | None = None

    def signature(self, arguments: Sequence[Any]) -> Hashable:
        """It is the same object until they change, and remembers its hash."""
        tensors, latest = list(map(arguments.__getitem__, self._positions)), self._latest
        if latest is None or not latest[0].check(*tensors):
            guard = TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
            latest = self._latest = guard, frozenset(enumerate(map(Layout.of, tensors)))
        return latest[1]


def _signature(argument: Any) -> Hashable:
    if isinstance(argument, Tensor):
        return Layout.of(argument) if argument.layout == torch.strided else None
    # Unlike ==, the text tells 0.0 from -0.0.
    return repr(argument) if isinstance(argument, int | float) else None


def _is_in_memory(argument: Any) -> bool:
    return not isinstance(argument, Tensor) or is_plain(argument)
