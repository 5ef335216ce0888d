from typing import Self, final

from .. import ze
from .stream import Stream

@final
class Launcher:
    def __new__(
        cls, context: ze.Context, device: ze.Device, stream: Stream, large_buffers: bool
    ) -> Self: ...
    @property
    def context(self) -> ze.Context: ...
    def __call__(
        self,
        kernel: ze.Kernel,
        groups: object,
        group_size: object,
        args: tuple[object, ...],
        label: object,
        nbytes: object,
        flops: object,
    ) -> None: ...
