from typing import NamedTuple, Self, final

from .. import ze
from .stream import Stream

class PoolStatistics(NamedTuple):
    in_use: int
    idle: int
    peak: int
    hits: int
    misses: int

@final
class MemoryPool:
    def __new__(
        cls, context: ze.Context, device: ze.Device, stream: Stream, large_buffers: bool
    ) -> Self: ...
    limit: int | None
    def statistics(self) -> PoolStatistics: ...
    def release(self) -> None: ...
