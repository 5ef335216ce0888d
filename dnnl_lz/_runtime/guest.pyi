from collections.abc import Callable, Iterable
from typing import Any, Self, final

from ..engine import Engine
from ..ze import CommandList
from .host_threads import HostThreads
from .runner import Runner
from .sycl_queue import SharedQueue

@final
class Scratch:
    def __new__(cls, address: int, nbytes: int) -> Self: ...
    @property
    def address(self) -> int: ...
    @property
    def nbytes(self) -> int: ...

@final
class Guest:
    def __new__(
        cls,
        engine: Engine,
        allocate: Callable[[int], Any],
        cuda_stream: int | None = None,
        is_capturing: Callable[[], bool] | None = None,
        *,
        sycl_queue: SharedQueue | None = None,
        threads: HostThreads | None = None,
    ) -> Self: ...
    def run(self, primitive: Runner, tensors: list[Any], layer: str | None = None) -> None: ...
    def launch(self, primitive: Runner, tensors: list[Any], layer: str | None) -> None: ...
    def record(
        self, steps: Iterable[tuple[Runner, list[Any]]], scratch: int, scratch_bytes: int
    ) -> CommandList | None: ...
    def replay(self, commands: CommandList) -> None: ...

def set_watcher(
    function: Callable[[Guest, Runner, list[Any], str | None], None],
    namespace: dict[str, Any],
    name: str,
) -> None: ...
def ask_for_huge_pages(output: int, nbytes: int) -> None: ...
def is_observed() -> bool: ...
