from collections.abc import Iterable, Sequence
from typing import Self, final

from .._runtime.memory import Memory
from ..engine import Engine
from ..ze import CommandList
from .site import Step

def is_ordinary(memory: Memory) -> bool: ...

@final
class Arguments:
    def __new__(cls, tensors: list[Memory | int], owner: object = None) -> Self: ...
    @property
    def addresses(self) -> tuple[int, ...]: ...
    def execute(self, engine: Engine, commands: CommandList) -> None: ...

@final
class Launches:
    def __new__(
        cls,
        engine: Engine,
        steps: Sequence[Step],
        pointers: Sequence[Sequence[tuple[int, int]]],
        faults: Memory,
        constants: Iterable[Memory],
    ) -> Self: ...
    def append(self, commands: CommandList, arguments: Arguments, chosen: slice) -> None: ...
