"""From a graph to planned primitives and the places of their arguments. It needs no device."""

from __future__ import annotations

from collections.abc import Sequence

from .. import dtypes
from .._kernels.target import Target
from ..memory_desc import MAX_RANK, MemoryDesc
from .ir import Graph, Node, Value
from .ops.views import View
from .places import Buffer, Place
from .site import Operation, Schedule, Site, uploaded


def lower(
    graph: Graph,
    target: Target,
    inputs: Sequence[MemoryDesc] | None = None,
    outputs: Sequence[MemoryDesc] | None = None,
) -> Schedule:
    """`inputs` and `outputs` say how those of the graph lie, by default in C order.

    A primitive's refusal is passed on, after the label of its node.
    """
    schedule = Schedule(target, _given(graph.inputs, inputs), _given(graph.outputs, outputs))
    places = dict(zip(graph.inputs, schedule.inputs, strict=True))
    wanted = _wanted(graph, schedule.outputs)

    def place_of(value: Value) -> Place:
        if value not in places:
            if not value.is_constant:
                raise ValueError(f"{value!r} is not among the inputs of the graph")
            places[value] = _constant_place(value)
        return places[value]

    for node in graph.nodes():
        if node.key is None and isinstance(node.op, Operation):
            own = {name: Value(node, name) for name in node.outputs}
            site = Site(
                schedule,
                node,
                {name: place_of(value) for name, value in node.inputs.items()},
                {name: wanted[value] for name, value in own.items() if value in wanted},
            )
            _lower_node(site, node, node.op)
            places.update({value: site.results[name] for name, value in own.items()})
    for value, output in zip(graph.outputs, schedule.outputs, strict=True):
        if not place_of(value).is_at(output):
            schedule.copy(value.node.label, place_of(value), output)
    return schedule


def _lower_node(site: Site, node: Node, op: Operation) -> None:
    if all(0 in shape for shape, _ in node.outputs.values()):
        site.results = {name: Place.new(of) for name, of in node.outputs.items()}
        return
    try:
        op.lower(site)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{node.label or type(op).__name__}: {error}") from error


def _given(values: Sequence[Value], descs: Sequence[MemoryDesc] | None) -> list[Place]:
    if descs is None:
        descs = [MemoryDesc(value.shape, value.dtype) for value in values]
    for value, desc in zip(values, descs, strict=True):
        if (desc.shape, desc.dtype) != value.type:
            raise ValueError(f"{desc} does not describe {value!r}")
    return [Place.of(Buffer(), desc) for desc in descs]


def _wanted(graph: Graph, outputs: Sequence[Place]) -> dict[Value, Place]:
    """For the outputs and what they are views of, where to write them so that no copy follows."""
    wanted: dict[Value, Place] = {}
    for value, output in zip(graph.outputs, outputs, strict=True):
        place: Place | None = output
        while place and value not in wanted and value.ndim <= MAX_RANK:
            wanted[value] = place
            if not isinstance(value.node.op, View):
                break
            place, value = value.node.op.behind(place, value.node["src"].shape), value.node["src"]
    return wanted


def _constant_place(value: Value) -> Place:
    """A view stays one, so that tied weights and the slices of a table share their bytes."""
    op = value.node.op
    if isinstance(op, View) and dtypes.bits(value.dtype) >= 8 and value.size:
        view = op.of(_constant_place(value.node["src"]), value.shape)
        if view is not None and view.byte_offset % 16 == 0:
            return view
    return uploaded(value)
