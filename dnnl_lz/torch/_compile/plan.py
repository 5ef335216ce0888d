"""A traced graph for one set of shapes: its segments, and PyTorch's nodes between them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from ..._graph import ir
from ..._graph.ir import Value
from .._compile_report import CompiledGraph, LeftOperator
from .arrangement import Arrangement
from .layouts import Layout, Promises, Refusal, is_strided
from .partition import Partition, Stage, last_uses, loses_offset
from .runners import Runner, runner_for
from .translation import REFUSALS, Translator, is_random, label_of, name_of

Values = dict[Node, Any]


class Traced(NamedTuple):
    """A graph, with the values of its get_attr nodes and the `devices` that we run it on.

    Past the `visible` outputs come those that are saved for the backward pass.
    """

    kind: str
    nodes: Sequence[Node]
    placeholders: Sequence[Node]
    attributes: Mapping[Node, Any]
    visible: int | None
    devices: Collection[torch.device]


class Plan:
    """For calls with the shapes and strides of `arguments`. `weights` stand for some of those.

    With a `reason`, PyTorch runs it all.
    """

    # Weak references whose callbacks are wanted for as long as the plan lives.
    watchers: Sequence[object] = ()

    def __init__(
        self,
        traced: Traced,
        arguments: Sequence[Any],
        weights: Mapping[Node, Value],
        reason: str | None = None,
    ) -> None:
        self._traced = traced
        given = dict(zip(traced.placeholders, arguments, strict=True))
        self._promises = Promises(given.items())
        self._given = {node: Layout.of(x) for node, x in given.items() if is_strided(x)}
        if not all(self._is_as_traced(x) or _is_seed(x, self._given[x]) for x in self._given):
            reason = "a tensor has another shape, type or device than when it was traced"
        if any(map(loses_offset, traced.nodes)):
            reason = "as_strided reads a scatter's result, whose offset was not traced"
        translator = Translator(self._promises, traced.attributes)
        divide = functools.partial(Partition, traced.nodes, translator, traced.devices)
        # Planning each node by itself takes time, and is needed only if a primitive refuses.
        for thorough in (False, True):
            partition = divide(thorough=thorough, reason=reason)
            try:
                self._build(partition, translator, weights)
                return
            except REFUSALS as error:
                failure = f"the graph around it cannot be planned: {error}"
        self._build(divide(reason=failure), translator, weights)

    def __call__(self, arguments: list[Any]) -> Any:
        """Empties `arguments`, so that each is freed after its last use."""
        values = dict(zip(self._traced.placeholders, arguments, strict=True))
        values.update(self._known)
        arguments.clear()
        for run, done in self._steps:
            run(values)
            for node in done:
                del values[node]
        return values[self._traced.nodes[-1]]

    def _promised(self, node: Node) -> Layout | None:
        try:
            layout = self._promises[node]
        except Refusal:
            return None
        return layout if isinstance(layout, Layout) else None

    def _is_as_traced(self, node: Node) -> bool:
        promised, given = self._promised(node), self._given[node]
        return promised is None or promised._replace(strides=given.strides) == given

    def _build(
        self, partition: Partition, translator: Translator, weights: Mapping[Node, Value]
    ) -> None:
        traced = self._traced
        stages = partition.stages(frees_inputs=traced.kind == "backward")
        reads = [_reads(stage, partition) for stage in stages]
        last = last_uses(reads)
        results: Any = traced.nodes[-1].args[0]
        arrangement = Arrangement(
            *(traced.nodes, self._promises, self._given),
            by_pytorch={stage for stage in stages if isinstance(stage, Node)},
            visible={node for node in results[: traced.visible] if isinstance(node, Node)},
        )
        self._known = {**traced.attributes, **partition.numbers}
        self._steps: list[tuple[Callable[[Values], None], list[Node]]] = []
        certain, runners = dict(self._given), []
        for position, stage in enumerate(stages):
            if isinstance(stage, Node):
                run, made = self._call(stage), [stage]
            else:
                made = [node for node in stage if node in last]
                if not made:
                    continue
                certain |= {node: arrangement.layout_of(node) for node in made}
                graph, inputs = _translated(stage, made, partition, translator, weights)
                layouts = {node: certain.get(node) or self._promises[node] for node in inputs}
                runners.append(runner_for(graph, layouts.values(), [certain[x] for x in made]))
                # What PyTorch computes does not always lie as it was traced.
                doubtful = {x: layout for x, layout in layouts.items() if x not in certain}
                run = _segment(runners[-1], inputs, doubtful, made)
            done = [node for node in reads[position] if last[node] == position]
            unread = [node for node in made if node not in last and node.op != "output"]
            self._steps.append((run, done + unread))
        self.summary = _summary(traced.kind, partition, runners)

    def _call(self, node: Node) -> Callable[[Values], None]:
        """PyTorch's operators, views above all, count on the strides that they were traced with."""
        moved = {}
        for source in node.all_input_nodes:
            given, promised = self._given.get(source), self._promised(source)
            if given and promised and self._is_as_traced(source) and not promised.lies_as(given):
                moved[source] = promised
        target: Any = (lambda results: results) if node.op == "output" else node.target
        args, kwargs = node.args, node.kwargs

        def run(values: Values) -> None:
            def fetch(source: Node) -> Any:
                value = values[source]
                return moved[source].conformed(value) if source in moved else value

            values[node] = target(*map_arg(args, fetch), **map_arg(kwargs, fetch))

        return run


def _is_seed(node: Node, layout: Layout) -> bool:
    """Attention saves its dropout's seed on the host, although that is traced on the GPU."""
    return not layout.shape and all(map(is_random, node.users))


def _reads(stage: Stage, partition: Partition) -> list[Node]:
    if isinstance(stage, Node):
        return stage.all_input_nodes
    inside = set(stage)
    sources = (source for node in stage for source in partition.sources(node))
    return list(dict.fromkeys(source for source in sources if source not in inside))


def _translated(
    nodes: Sequence[Node],
    outputs: Sequence[Node],
    partition: Partition,
    translator: Translator,
    weights: Mapping[Node, Value],
) -> tuple[ir.Graph, list[Node]]:
    """The graph of a segment, and the nodes that are its inputs."""
    values: dict[Node, Any] = dict(weights)

    def resolve(node: Node) -> Any:
        if node in partition.free and node not in values:
            values[node] = translator.translate(node, resolve)
        elif node not in values:
            values[node] = outside[node] = translator.placeholder(node)
        return values[node]

    outside: dict[Node, Value] = {}
    for node in nodes:
        if node.users:
            values[node] = translator.translate(node, resolve)
    results = [values[node] for node in outputs]
    needed = set(ir.Graph((), results).nodes())
    inputs = {x: value for x, value in outside.items() if value.node in needed and value.size}
    return ir.Graph(list(inputs.values()), results), list(inputs)


def _segment(
    runner: Runner, inputs: Sequence[Node], doubtful: Mapping[Node, Layout], outputs: Sequence[Node]
) -> Callable[[Values], None]:
    checks = [(n, doubtful[node]) for n, node in enumerate(inputs) if node in doubtful]

    def run(values: Values) -> None:
        tensors: list[torch.Tensor] = list(map(values.__getitem__, inputs))
        for n, layout in checks:
            tensors[n] = layout.conformed(tensors[n])
        values.update(zip(outputs, runner(tensors), strict=True))

    return run


def _summary(kind: str, partition: Partition, runners: Sequence[Runner]) -> CompiledGraph:
    def counts(node: Node) -> bool:
        return node.target is not operator.getitem

    left = (node for node in partition.left if counts(node))
    return CompiledGraph(
        kind,
        operators=sum(map(counts, partition.ours)),
        primitives=tuple(type(step.primitive).__name__ for r in runners for step in r.steps),
        programs=len(runners),
        left=tuple(LeftOperator(name_of(x), partition.left[x], label_of(x)) for x in left),
    )
