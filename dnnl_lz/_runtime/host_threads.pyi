from collections.abc import Callable
from typing import Any, Self, final

@final
class HostThreads:
    def __new__(cls, library: str | None, count: Callable[[], int]) -> Self: ...
    def run(self, function: Callable[..., object], *arguments: Any) -> None: ...
