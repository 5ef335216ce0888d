from typing import Protocol, type_check_only

from ._command_list import CommandList
from ._core import Object
from ._device import Device
from ._event import Event
from ._queue import CommandQueue
from .properties import QueueGroupProperties

@type_check_only
class Observer(Protocol):
    def command(
        self, commands: CommandList, kind: str, label: object, signal: Event | None, /
    ) -> Event | None: ...
    def execute(self, queue: CommandQueue, lists: tuple[CommandList, ...], /) -> None: ...
    def reset(self, commands: CommandList, /) -> None: ...

def set_observer(new_observer: Observer | None) -> None: ...

class Recorder(Object):
    @property
    def device(self) -> Device: ...
    @property
    def queue_group(self) -> QueueGroupProperties: ...
    @property
    def in_order(self) -> bool: ...
    @property
    def closed(self) -> bool: ...
