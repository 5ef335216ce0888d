"""A benchmark case as dnnl_lz's primitives, and their arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .. import primitives
from .._memory import Memory
from ..engine import Engine
from ..memory_desc import MemoryDesc
from . import reference
from .cases import LRN, BatchNorm, Case, Pooling, Reduction, Sum
from .tensors import RandomTensors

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
        self._inputs = {
            name: MemoryDesc(shape, case.dtype, case.src_layout)
            for name, shape in case.tensor_inputs.items()
        }
        self._forward, self.primitive = _primitives(engine, case)
        self.expectations = reference.expect(case, self._input_values)

    @property
    def scratch_bytes(self) -> int:
        return self.primitive._aligned_plan.scratch_bytes

    @property
    def input_bytes(self) -> int:
        """The size of the largest input."""
        return max(desc.nbytes for desc in self._inputs.values())

    def arguments(self) -> dict[str, Any]:
        """A new set of the primitive's arguments: random inputs and poisoned outputs."""
        engine = self._engine
        known: dict[str, Any] = {
            name: self._random.make(name, desc) for name, desc in self._inputs.items()
        }
        if isinstance(self.case.operation, Sum):
            known = {"srcs": list(known.values())}
        for name in self.case.channel_inputs:
            known[name] = engine.from_numpy(reference.channel_values(name, self.case.shape[1]))
        if self._forward is not None:
            saved = self._forward(**_only(known, self._forward.inputs))
            known |= {name: getattr(saved, name) for name in self._forward.outputs}
        return _only(known, self.primitive.inputs) | poisoned(engine, self.primitive.outputs)

    def _input_values(
        self, name: str, images: Sequence[int], channels: Sequence[int]
    ) -> reference.Array:
        return self._random.values(name, self._inputs[name], images, channels)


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


def _primitives(
    engine: Engine, case: Case
) -> tuple[primitives.Primitive | None, primitives.Primitive]:
    src = MemoryDesc(case.shape, case.dtype, case.src_layout)
    match operation := case.operation:
        case LRN(size=size, alpha=alpha, beta=beta, k=k):
            lrn = primitives.LRNForward(
                engine, src, local_size=size, alpha=alpha, beta=beta, k=k, training=case.is_backward
            )
            return (lrn, primitives.LRNBackward(lrn)) if case.is_backward else (None, lrn)
        case BatchNorm(mode=mode, eps=eps):
            norm = primitives.BatchNormForward(
                engine,
                src,
                eps=eps,
                training=mode != "inference",
                use_global_stats=mode == "inference",
                use_scale=True,
                use_shift=True,
                fuse_add_relu=mode == "add-relu",
            )
            return (norm, primitives.BatchNormBackward(norm)) if case.is_backward else (None, norm)
        case Pooling():
            pool = primitives.PoolingForward(
                engine,
                src,
                operation.algorithm,
                kernel=operation.kernel,
                strides=operation.kernel and operation.stride,
                padding=operation.padding,
                training=operation.mode != "forward",
            )
            return (pool, primitives.PoolingBackward(pool)) if case.is_backward else (None, pool)
        case Reduction(algorithm=algorithm, axes=axes):
            return None, primitives.Reduction(engine, src, algorithm, axes=axes)
        case Sum(count=count):
            return None, primitives.Sum(engine, [src] * count)
        case _:
            dst = MemoryDesc(case.shape, case.dst_dtype, case.dst_layout)
            return None, primitives.Reorder(engine, src, dst)
