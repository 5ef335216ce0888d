"""A benchmark case as dnnl_lz's primitives, and their arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .. import primitives
from .._kernels.target import Target
from .._runtime.memory import Memory
from .._timing.tensors import RandomTensors
from ..engine import Engine
from ..memory_desc import MemoryDesc
from ..primitives.base import build as build_primitives, target_of
from . import sampling
from .operation import Case

# NaN in every floating-point type.
_POISON = b"\xff"


class Workload:
    """The primitive that `case` times, and the forward that a backward depends on.

    Creating one builds kernels and works out the right answer, but runs nothing on the device.
    """

    def __init__(self, engine: Engine, case: Case, random: RandomTensors) -> None:
        self.case = case
        self._engine = engine
        self._random = random
        self._inputs = case.inputs
        self._mask = case.operation.mask(case)
        self._forward, self.primitive = build(engine, case)
        self.expectations = list(case.operation.expect(case, self._input_values))

    @property
    def scratch_bytes(self) -> int:
        return self.primitive.plan.scratch_bytes

    @property
    def input_bytes(self) -> int:
        """The size of the largest input."""
        return max(desc.nbytes for desc in self._inputs.values())

    def arguments(self) -> dict[str, Any]:
        """A new set of the primitive's arguments: random inputs and poisoned outputs."""
        engine = self._engine
        known: dict[str, Any] = {name: self._input(name) for name in self._inputs}
        if "srcs" in self.primitive.inputs:
            known = {"srcs": list(known.values())}
        known |= {name: engine.from_numpy(array) for name, array in self.case.parameters.items()}
        if self._forward is not None:
            saved = self._forward(**_only(known, self._forward.inputs))
            known |= {name: getattr(saved, name) for name in self._forward.outputs}
        known |= self.case.operation.prepare(self.primitive, known)
        return _only(known, self.primitive.inputs) | poisoned(engine, self.primitive.outputs)

    def _input(self, name: str) -> Memory:
        desc = self._inputs[name]
        memory = self._random.make(name, desc, centred=name in self.case.operation.centred)
        if name != "src" or self._mask is None:
            return memory
        mask = self._engine.from_numpy(self._mask.astype(desc.dtype))
        add = primitives.Binary(self._engine, desc, mask.desc, "add")
        masked: Memory = add(src0=memory, src1=mask).dst
        return masked

    def _input_values(self, name: str, *sample: Sequence[int]) -> sampling.Array:
        centred = name in self.case.operation.centred
        values = self._random.values(name, self._inputs[name], *sample, centred=centred)
        if name == "src" and self._mask is not None:
            values += sampling.broadcast_sample(self._mask, self.case.shape, sample)
        return values


def poisoned(engine: Engine, descs: Mapping[str, MemoryDesc]) -> dict[str, Memory]:
    """New memory for each descriptor, full of NaN, so that an element left unwritten shows."""
    memories = {name: engine.empty(desc) for name, desc in descs.items()}
    with engine.record() as commands:
        for memory in memories.values():
            commands.append_fill(memory, _POISON)
    engine.execute(commands)
    return memories


def _only(known: Mapping[str, Any], names: Mapping[str, object]) -> dict[str, Any]:
    return {name: known[name] for name in names}


def build(
    engine: Engine | Target, case: Case
) -> tuple[primitives.Primitive | None, primitives.Primitive]:
    """The forward pass that must run first, if any, and the primitive that is timed."""
    operation = case.operation
    if not case.is_backward:
        return None, operation.forward(engine, case)
    if operation.needs_forward:
        forward = operation.forward(engine, case)
        return forward, operation.backward(forward)
    # Planned for a target, the forward pass has no kernels built.
    backward = operation.backward(operation.forward(target_of(engine), case))
    if isinstance(engine, Engine):
        build_primitives(engine, [backward])
    return None, backward
