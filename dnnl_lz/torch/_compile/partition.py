"""Which nodes of a graph are ours, and how they group into segments."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node

from ..._graph import ir, lowering
from ..._graph.ir import Value
from .._runtime import device_obstacle, site_of
from .layouts import SYMBOLIC, Layout, Refusal
from .translation import REFUSALS, Translator, first_of, is_factory, is_view, layouts_in

# A backward pass is cut into about so many parts, so that it frees saved tensors as it goes.
_PARTS = 16
_SMALLEST_PART_BYTES = 8 * 2**20

Stage = Node | list[Node]


def obstacle(device: torch.device) -> str | None:
    """Why no graph can run on `device`, if none can."""
    if device.type not in ("cpu", "cuda"):
        return f"the device type {device.type} is not supported"
    reason: str | None = device_obstacle(device)
    return reason


def loses_offset(node: Node) -> bool:
    """Whether `node` addresses the storage of a scatter into a view at an offset.

    Eager keeps that offset in the scatter's result, but the traced graph says that it is 0.
    """
    if not _name(node).startswith("as_strided"):
        return False
    is_scattered = False
    while is_view(node) or _name(node).endswith("_scatter"):
        is_scattered |= _name(node).endswith("_scatter")
        node = first_of(node)
        traced = node.meta.get("val")
        offset = traced.storage_offset() if isinstance(traced, torch.Tensor) else 0
        if is_scattered and (isinstance(offset, SYMBOLIC) or offset):
            return True
    return False


def _name(node: Node) -> str:
    is_operator = isinstance(node.target, torch._ops.OpOverload)
    return str(node.target).split(".")[1] if is_operator else ""


class Partition:
    """Sorts the calls among `nodes`.

    Those that are `free` are views and factories, which each side makes for itself where it needs
    them. `numbers` are known from the shapes, `left` has the reasons why PyTorch runs others, and
    the rest are `ours`. If it is `thorough`, each of those was planned by itself.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        translator: Translator,
        devices: Collection[torch.device],
        *,
        thorough: bool = False,
        reason: str | None = None,
    ) -> None:
        self._nodes, self._translator, self._thorough = nodes, translator, thorough
        self._devices = devices
        self.numbers: dict[Node, Any] = {}
        self.free: dict[Node, Any] = {}
        self.ours: set[Node] = set()
        self.left: dict[Node, str] = {}
        for node in nodes:
            if node.op == "call_function":
                try:
                    self._sort(node, reason)
                except REFUSALS as error:
                    self.left[node] = str(error)

    def _sort(self, node: Node, reason: str | None) -> None:
        if isinstance(node.meta.get("val"), SYMBOLIC):
            self.numbers[node] = self._translator.promises[node]
        elif reason is not None:
            raise Refusal(reason)
        elif node.target is operator.getitem and first_of(node) not in self.free:
            if first_of(node) not in self.ours:
                raise Refusal("PyTorch runs the operator")
            self.ours.add(node)
        elif is_view(node) or is_factory(node):
            self.free[node] = self._translator.translate(node, self._stand_in)
        else:
            self._try(node)
            self.ours.add(node)

    def _stand_in(self, node: Node) -> Any:
        return self.free[node] if node in self.free else self._translator.placeholder(node)

    def _try(self, node: Node) -> None:
        translator = self._translator
        results = translator.translate(node, self._stand_in)
        device = translator.device_of(node)
        if device not in self._devices:
            raise Refusal("it runs on the CPU, beside a graph on a GPU")
        if reason := obstacle(device):
            raise Refusal(reason)
        read = [layout for x in self.sources(node) for layout in layouts_in(translator.promises[x])]
        if any(layout.device != device and 0 not in layout.shape for layout in read):
            raise Refusal("its tensors are on several devices")
        values = [results] if isinstance(results, Value) else [x for x in results if x]
        behind = ir.ancestors([values[0], *(x for x in values if x.size)])
        if any(0 in found.shape for x in behind for found in x.outputs.values()):
            raise Refusal("a tensor is empty")
        if self._thorough:
            inputs = [x.dst for x in behind if isinstance(x.op, ir.Input)]
            try:
                lowering.lower(ir.Graph(inputs, values), site_of(device).engine.target)
            except REFUSALS as error:
                raise Refusal(str(error.__cause__ or error)) from error

    def sources(self, node: Node) -> list[Node]:
        """What it reads, behind the nodes that are free."""
        found: list[Node] = []
        for source in node.all_input_nodes:
            if source in self.free:
                found += [] if is_factory(source) else self.sources(source)
            elif source not in self.numbers:
                found.append(source)
        return found

    def stages(self, *, frees_inputs: bool) -> list[Stage]:
        """PyTorch's nodes, each in its turn, and between them as few segments as that allows."""
        stages: list[Stage] = []
        segment: dict[Node, None] = {}
        made: set[Node] = set()
        device: torch.device | None = None
        is_due = self._cutter() if frees_inputs else lambda node: False

        def close() -> None:
            stages.extend([list(segment)] if segment else [])
            segment.clear()

        def by_pytorch(node: Node) -> None:
            for source in node.all_input_nodes:
                if source in self.free and source not in made:
                    by_pytorch(source)
                elif source in segment:
                    close()
            made.add(node)
            stages.append(node)

        for node in self._nodes:
            if node in self.ours and node.target is not operator.getitem:
                if is_due(node) or device != self._translator.device_of(node):
                    close()
                device = self._translator.device_of(node)
                parts = [user for user in node.users if user.target is operator.getitem]
                segment.update(dict.fromkeys([node, *parts]))
            elif node in self.left or node.op == "output":
                if _has_effects(node):
                    close()
                by_pytorch(node)
        return stages

    def _cutter(self) -> Callable[[Node], bool]:
        """Tells of each of our nodes in turn whether enough inputs could be freed before it."""
        last = {x: node for node in self._nodes if node in self.ours for x in self.sources(node)}
        sizes: dict[Node, int] = {}
        for source, reader in last.items():
            if source.op == "placeholder":
                layouts = layouts_in(self._translator.promises[source])
                sizes[reader] = sizes.get(reader, 0) + sum(map(_bytes, layouts))
        largest = sum(sizes.values()) // _PARTS
        freed = waiting = 0

        def is_due(node: Node) -> bool:
            nonlocal freed, waiting
            # Memory peaks as the pass starts, so the parts begin small and then double.
            limit = max(min(max(freed, largest // 4), largest), _SMALLEST_PART_BYTES)
            # Only before a product, as that takes no fusion apart.
            due = waiting >= limit and node.target in _PRODUCTS
            if due:
                freed, waiting = freed + waiting, 0
            waiting += sizes.get(node, 0)
            return due

        return is_due


_PRODUCTS = [getattr(torch.ops.aten, n).default for n in ("mm", "bmm", "convolution_backward")]


def last_uses(reads: Iterable[Iterable[Node]]) -> Mapping[Node, int]:
    """The position of the last of `reads` that has each node."""
    return {node: position for position, nodes in enumerate(reads) for node in nodes}


def _bytes(layout: Layout) -> int:
    return math.prod(layout.shape) * layout.dtype.itemsize


def _has_effects(node: Node) -> bool:
    """Whether it may write, or is there only for what it does, as to record an event."""
    schema = getattr(node.target, "_schema", None)
    if not schema:
        return isinstance(node.target, torch._ops.OperatorBase)
    return schema.is_mutable or not (schema.returns or schema.name.startswith("aten::"))
