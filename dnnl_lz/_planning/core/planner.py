"""From a primitive's descriptors and a target to a plan, by the first implementation that suits."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from ..._kernels.plan import Argument, Plan
from ..._kernels.target import Target
from ...memory_desc import MemoryDesc
from .builder import Builder, NotMeant, Unsuitable

# Named ways to plan, fastest first. All but the last may raise Unsuitable.
Implementations: TypeAlias = Sequence[tuple[str, Callable[[Builder], None]]]
Descs: TypeAlias = Mapping[str, MemoryDesc | tuple[MemoryDesc, ...]]


def make_plan(
    target: Target,
    implementations: Implementations,
    inputs: Descs,
    outputs: Mapping[str, MemoryDesc],
    *,
    aligned: bool,
) -> Plan:
    """The plan for arguments that are `aligned`, as dnnl_lz._kernels.plan describes, or not."""
    if not any(desc.size for desc in outputs.values()):
        return Plan(target, f"{target.schedule}:empty", ())
    descs: dict[Argument, MemoryDesc] = {}
    for name, value in {**inputs, **outputs}.items():
        if isinstance(value, MemoryDesc):
            descs[Argument(name)] = value
        else:
            descs.update({Argument(name, index): desc for index, desc in enumerate(value)})

    passed_over = []
    for name, implementation in implementations:
        name, builder = f"{target.schedule}:{name}", Builder(target, descs, aligned=aligned)
        try:
            implementation(builder)
        except NotMeant:
            continue
        except Unsuitable as reason:
            passed_over.append((name, str(reason)))
        else:
            launches = tuple(builder.launches)
            return Plan(target, name, launches, builder.peak_scratch_bytes, tuple(passed_over))
    raise ValueError(f"no implementation takes these tensors: {passed_over[-1][1]}")
