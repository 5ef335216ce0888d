from collections.abc import Sequence
from typing import Self, final

from ._command_list import CommandList
from ._context import Context
from ._core import Object
from ._device import Device
from .properties import QueueGroupProperties

@final
class CommandQueue(Object):
    def __new__(
        cls,
        context: Context,
        device: Device,
        *,
        ordinal: int | None = None,
        index: int = 0,
        _cuda_stream: int | None = None,
    ) -> Self: ...
    @property
    def device(self) -> Device: ...
    @property
    def queue_group(self) -> QueueGroupProperties: ...
    def execute(
        self, commands: CommandList | Sequence[CommandList], *, fence: Fence | None = None
    ) -> None: ...
    def synchronize(self, timeout: float | None = None) -> bool: ...

@final
class Fence(Object):
    def __new__(cls, queue: CommandQueue) -> Self: ...
    @property
    def is_signaled(self) -> bool: ...
    def wait(self, timeout: float | None = None) -> bool: ...
    def reset(self) -> None: ...
