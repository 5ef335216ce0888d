from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Self, final

from ._context import Context
from ._core import Object
from ._device import Device
from .interface import Interface, Parameter
from .properties import KernelProperties

@final
class Module(Object):
    _launcher: object
    def __new__(
        cls,
        context: Context,
        device: Device,
        code: bytes,
        *,
        constants: Mapping[int, float] | None = None,
        build_flags: str = "",
        interface: Interface | None = None,
        _isolate: bool = True,
    ) -> Self: ...
    @staticmethod
    def from_file(
        context: Context,
        device: Device,
        path: str | PathLike[str],
        *,
        constants: Mapping[int, float] | None = None,
        build_flags: str = "",
    ) -> Module: ...
    @property
    def device(self) -> Device: ...
    @property
    def interface(self) -> Interface: ...
    @property
    def build_log(self) -> str: ...
    @property
    def kernel_names(self) -> tuple[str, ...]: ...
    def kernel(self, name: str) -> Kernel: ...
    def native_binary(self) -> bytes: ...

@final
class Kernel(Object):
    @property
    def name(self) -> str: ...
    @property
    def parameters(self) -> tuple[Parameter, ...]: ...
    @property
    def properties(self) -> KernelProperties: ...
    def __call__(
        self,
        groups: int | Sequence[int],
        group_size: int | Sequence[int] | None,
        *args: object,
        label: str | None = None,
        nbytes: float | None = None,
        flops: float | None = None,
    ) -> None: ...
    def suggest_group_size(self, global_size: int | Sequence[int]) -> tuple[int, int, int]: ...
