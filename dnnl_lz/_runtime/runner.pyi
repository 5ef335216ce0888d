from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Never, TypeAlias, type_check_only

from .._kernels.plan import Plan
from ..engine import Engine
from ..memory_desc import MemoryDesc
from ..ze import CommandList
from .memory import Memory

_Descs: TypeAlias = Mapping[str, MemoryDesc | tuple[MemoryDesc, ...]]

@type_check_only
class Outputs(tuple[Memory, ...]):
    def __getattr__(self, name: str) -> Memory: ...

class Runner:
    _flops: int
    def __init__(
        self,
        planner: Callable[..., Plan],
        inputs: _Descs,
        outputs: _Descs,
        in_place: Iterable[tuple[str, str]] = (),
        accumulated: Collection[str] = (),
    ) -> None: ...
    @property
    def engine(self) -> Engine: ...
    @property
    def inputs(self) -> Mapping[str, Any]: ...
    @property
    def outputs(self) -> Mapping[str, MemoryDesc]: ...
    @property
    def implementation(self) -> str: ...
    @property
    def plan(self) -> Plan: ...
    @property
    def _variant(self) -> tuple[str, ...]: ...
    def _unaligned_plan(self) -> Plan: ...
    def _build(self, engine: Engine, started: int) -> None: ...
    def _built_plan(self, aligned: bool) -> object: ...
    def append(
        self, commands: CommandList, /, *unnamed: Never, **arguments: Memory | Sequence[Memory]
    ) -> None: ...
    def __call__(
        self, *unnamed: Never, **arguments: Memory | Sequence[Memory] | None
    ) -> Outputs: ...
