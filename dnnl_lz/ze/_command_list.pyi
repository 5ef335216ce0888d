from collections.abc import Sequence
from typing import Any, Self, TypeAlias, final

import numpy as np
import numpy.typing as npt
from _typeshed import ReadableBuffer

from ._context import Context, Region
from ._device import Device
from ._event import Event
from ._module import Kernel
from ._recorder import Recorder

_Sizes: TypeAlias = int | Sequence[int]
_Events: TypeAlias = Event | Sequence[Event]
_Bytes: TypeAlias = ReadableBuffer | npt.NDArray[Any] | np.generic

@final
class CommandList(Recorder):
    def __new__(
        cls,
        context: Context,
        device: Device,
        *,
        in_order: bool = False,
        immediate: bool = False,
        ordinal: int | None = None,
        index: int = 0,
        _cuda_stream: int | None = None,
    ) -> Self: ...
    @property
    def immediate(self) -> bool: ...
    def append_launch(
        self,
        kernel: Kernel,
        groups: _Sizes,
        group_size: _Sizes | None = None,
        args: Sequence[object] = (),
        *,
        signal: Event | None = None,
        wait: _Events | None = None,
        label: object = None,
        nbytes: float | None = None,
        flops: float | None = None,
    ) -> None: ...
    def append_copy(
        self,
        dst: Region | _Bytes,
        src: Region | _Bytes,
        nbytes: int | None = None,
        *,
        signal: Event | None = None,
        wait: _Events | None = None,
        label: object = None,
    ) -> None: ...
    def append_copy_region(
        self,
        dst: Region | _Bytes,
        src: Region | _Bytes,
        extent: _Sizes,
        *,
        dst_pitch: _Sizes,
        src_pitch: _Sizes,
        dst_origin: _Sizes = 0,
        src_origin: _Sizes = 0,
        signal: Event | None = None,
        wait: _Events | None = None,
        label: object = None,
    ) -> None: ...
    def append_fill(
        self,
        dst: Region,
        pattern: _Bytes = b"\0",
        *,
        signal: Event | None = None,
        wait: _Events | None = None,
        label: object = None,
    ) -> None: ...
    def append_timestamp(
        self, dst: Region, *, signal: Event | None = None, wait: _Events | None = None
    ) -> None: ...
    def append_barrier(
        self, *, signal: Event | None = None, wait: _Events | None = None
    ) -> None: ...
    def append_signal(self, event: Event) -> None: ...
    def append_wait(self, events: _Events) -> None: ...
    def append_reset(self, event: Event) -> None: ...
    def close(self) -> None: ...
    def reset(self) -> None: ...
    def synchronize(self, timeout: float | None = None) -> bool: ...
