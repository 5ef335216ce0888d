"""What an operation sees while it chooses its primitives."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, ParamSpec, TypeVar, cast

from .. import dtypes, post_ops, primitives
from .._kernels.plan import ALIGNMENT
from .._kernels.target import Target
from ..memory_desc import MAX_RANK, MemoryDesc
from ..primitives._products import PackingPrimitive
from ..primitives.base import Primitive
from . import arena
from .ir import Node, Op, Value
from .places import Buffer, Packed, Place, Temporary, Uploaded, dense_strides, merged

# Elements between two flags, so that each starts on 16 bytes.
FLAG_STRIDE = 4
_Arguments = ParamSpec("_Arguments")
_Kind = TypeVar("_Kind", bound=Primitive)


class Step(NamedTuple):
    """One primitive of a network, with the places of its arguments."""

    label: str
    primitive: Primitive
    arguments: Mapping[str, Place | tuple[Place, ...]]

    def places(self) -> list[Place]:
        """All that it reads, and then all that it writes, in the primitive's order."""
        arguments = (self.arguments[n] for n in (*self.primitive.inputs, *self.primitive.outputs))
        groups = ((a,) if isinstance(a, Place) else a for a in arguments)
        return [place for group in groups for place in group]

    def scratch_bytes(self) -> int:
        """What it needs if each buffer starts on 16 bytes."""
        is_aligned = not any(place.byte_offset % ALIGNMENT for place in self.places())
        plan = self.primitive.plan if is_aligned else self.primitive._unaligned_plan()
        return plan.scratch_bytes


@dataclass
class Schedule:
    """A network's primitives in order, planned for `target`.

    `faults` holds a flag for each of the nodes `checked`, which an index out of range sets.
    """

    target: Target
    inputs: list[Place]
    outputs: list[Place]
    steps: list[Step] = field(default_factory=list)
    faults: Buffer = field(default_factory=Buffer)
    checked: list[str] = field(default_factory=list)
    _planned: dict[str, Primitive] = field(default_factory=dict)

    def planner(self, kind: Callable[_Arguments, _Kind]) -> Callable[_Arguments, _Kind]:
        """The constructor `kind`, but layers that are alike share one primitive."""

        def plan(*args: _Arguments.args, **options: _Arguments.kwargs) -> _Kind:
            # Unlike ==, the text tells 0.0 from -0.0.
            key = repr((kind, args, options))
            if key not in self._planned:
                self._planned[key] = kind(*args, **options)
            return cast(_Kind, self._planned[key])

        return plan

    def arrange(self) -> tuple[dict[Temporary, int], int]:
        """The offsets of the temporaries in an arena that starts with each step's scratch memory,
        and its size.
        """
        buffers = ((place.buffer for place in step.places()) for step in self.steps)
        uses = [[b for b in touched if isinstance(b, Temporary)] for touched in buffers]
        return arena.arrange(uses, [step.scratch_bytes() for step in self.steps])

    def constants(self) -> list[Uploaded | Packed]:
        """Those that the steps read, in order."""
        buffers = (place.buffer for step in self.steps for place in step.places())
        return [buffer for buffer in buffers if isinstance(buffer, Uploaded | Packed)]

    def copy(self, label: str, src: Place, dst: Place) -> None:
        """Adds a step that copies between two places of one shape and type."""
        if 0 in src.shape:
            return
        if len(src.shape) > MAX_RANK:
            src, dst = merged([src, dst])
        src, dst = as_bytes(src), as_bytes(dst)
        if dtypes.name(src.dtype) == "int64":
            copy = primitives.Elementwise(self.target, [src.desc], "cast", dst=dst.desc)
            self.steps.append(Step(label, copy, {"src0": src, "dst": dst}))
        else:
            reorder = self.planner(primitives.Reorder)(self.target, src.desc, dst.desc)
            self.steps.append(Step(label, reorder, {"src": src, "dst": dst}))


@dataclass(frozen=True)
class Operation(Op):
    """An op that runs on the device."""

    # Whether post-ops may change the type of dst.
    converts: ClassVar[bool] = True

    def takes_post_ops(self, node: Node) -> bool:
        """Whether `lower` passes on ``site.post_ops``."""
        return False

    def lower(self, site: Site) -> None:
        """Gives each output of ``site.node`` a place, most often by ``site.run``."""
        raise NotImplementedError


class Site:
    """One node as it is lowered. `places` has its inputs, and `results` gets its outputs.

    `wanted` has the outputs that spare the network a copy if they are written there.
    """

    def __init__(
        self,
        schedule: Schedule,
        node: Node,
        places: dict[str, Place],
        wanted: Mapping[str, Place],
    ) -> None:
        self.target, self.node, self.places = schedule.target, node, places
        self.results: dict[str, Place] = {}
        self.planner = schedule.planner
        self._schedule, self._wanted = schedule, wanted

    def desc(self, name: str) -> MemoryDesc:
        """That of an input."""
        return self.places[name].desc

    def optional(self, name: str) -> MemoryDesc | None:
        """That of an input, if the node has it."""
        return self.desc(name) if name in self.places else None

    @property
    def post_ops(self) -> list[post_ops.PostOp]:
        """Those that were fused into the node."""
        return [
            post_ops.Binary(step, self.desc(f"post_op_{n}")) if isinstance(step, str) else step
            for n, step in enumerate(self.node.post)
        ]

    def require(self, name: str, order: Sequence[int] | None = None) -> MemoryDesc:
        """Makes an input dense with its axes in `order`, by default C's. That may take a copy."""
        place = self.places[name]
        if not place.is_dense(order):
            self.places[name] = Place.new(self.node[name].type, order)
            self.copy(place, self.places[name])
        return self.desc(name)

    def require_like(self, name: str, desc: MemoryDesc) -> None:
        """Makes an input lie as the dense `desc` does."""
        self.require(name, Place.of(Buffer(), desc).order)

    def bind(self, name: str, value: Value) -> MemoryDesc:
        """Adds a constant to the inputs."""
        self.places[name] = uploaded(value)
        return self.desc(name)

    def allocate(self, order: Sequence[int] | None = None, name: str = "dst") -> Place:
        """Places an output: where it is wanted, or else densely with its axes in `order`."""
        self.results[name] = self._wanted.get(name) or Place.new(self.node.outputs[name], order)
        return self.results[name]

    def dst(self, order: Sequence[int] | None = None) -> MemoryDesc:
        """Places dst, for a primitive that takes its descriptor."""
        return self.allocate(order).desc

    def copy(self, src: Place, dst: Place) -> None:
        """Copies between two places of one shape and type."""
        self._schedule.copy(self.node.label, src, dst)

    def fault_flag(self) -> Place:
        """A place for the output `faults` of a primitive that checks its indices."""
        offset = FLAG_STRIDE * len(self._schedule.checked)
        self._schedule.checked.append(self.node.label)
        return Place(self._schedule.faults, (1,), dtypes.S32, (1,), offset)

    def packed(self, primitive: PackingPrimitive, *depends_on: Hashable) -> Place:
        """The constant weights as `primitive` packs them, which may also go by `depends_on`."""
        desc = primitive.inputs["weights"]
        types = tuple((name, value.dtype) for name, value in self.node.inputs.items())
        key = (self.node["weights"].node.key, self.node.op, types, desc, *depends_on)
        return Place.of(Packed(self.places["weights"], primitive, key), desc)

    def run(self, primitive: Primitive, **given: Place | tuple[Place, ...]) -> None:
        """Adds `primitive`. Arguments that are not `given` are the node's own of that name."""
        arguments = {name: self.places[name] for name in primitive.inputs if name not in given}
        for name, desc in primitive.outputs.items():
            if name in given:
                continue
            if name not in self.results:
                wanted = self._wanted.get(name)
                fits = wanted is not None and wanted.desc == desc
                self.results[name] = wanted if wanted and fits else _temporary(desc)
            arguments[name] = self.results[name]
        self._schedule.steps.append(Step(self.node.label, primitive, {**arguments, **given}))


def uploaded(value: Value) -> Place:
    """That of a constant."""
    return Place(Uploaded(value), value.shape, value.dtype, dense_strides(value.shape))


def as_bytes(place: Place) -> Place:
    """Booleans as oneDNN's families take them."""
    return replace(place, dtype=dtypes.U8) if place.dtype.kind == "b" else place


def _temporary(desc: MemoryDesc) -> Place:
    return Place.of(Temporary(desc.nbytes), desc)
