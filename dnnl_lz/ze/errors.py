"""The exceptions of dnnl_lz.ze."""

from __future__ import annotations

from typing import Any


class ZeError(RuntimeError):
    """A Level Zero call failed.

    `call` names the function, `result` the code that it returned, such as
    ``"ZE_RESULT_ERROR_INVALID_ARGUMENT"``, and `detail` is the reason if one is known.
    """

    def __init__(self, call: str, result: str, detail: str = "") -> None:
        super().__init__(f"{call} failed with {result}" + (f": {detail}" if detail else ""))
        self.call = call
        self.result = result
        self.detail = detail

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.call, self.result, self.detail)


class OutOfMemoryError(ZeError, MemoryError):
    """The device, the host or a pool has no room for an allocation."""


class DeviceLostError(ZeError):
    """The device hung, faulted or was reset. Its context and all objects in it are unusable."""


class BuildError(ZeError):
    """The driver could not build a module. `detail` holds its build log."""


class CompileError(RuntimeError):
    """clang is missing, or it refused a kernel. The message holds its diagnostics."""


class NoDeviceError(RuntimeError):
    """No device matches the request. The message says what was tried and what to install."""


_ERROR_TYPES: dict[str, type[ZeError]] = {
    "ZE_RESULT_ERROR_DEVICE_LOST": DeviceLostError,
    "ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET": DeviceLostError,
    "ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY": OutOfMemoryError,
    "ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY": OutOfMemoryError,
    "ZE_RESULT_ERROR_MODULE_BUILD_FAILURE": BuildError,
    "ZE_RESULT_ERROR_MODULE_LINK_FAILURE": BuildError,
    "ZE_RESULT_ERROR_INVALID_NATIVE_BINARY": BuildError,
}


def error_for(call: str, result: str, detail: str) -> ZeError:
    """The exception that reports the named `result` of `call`."""
    return _ERROR_TYPES.get(result, ZeError)(call, result, detail)
