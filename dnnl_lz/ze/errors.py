"""The exceptions of dnnl_lz.ze, and the names of Level Zero's results."""

from __future__ import annotations

from typing import Any

# Each run of consecutive result codes, by its first code.
_RESULT_RUNS = {
    0: "SUCCESS NOT_READY",
    0x70000001: """ERROR_DEVICE_LOST ERROR_OUT_OF_HOST_MEMORY ERROR_OUT_OF_DEVICE_MEMORY
        ERROR_MODULE_BUILD_FAILURE ERROR_MODULE_LINK_FAILURE ERROR_DEVICE_REQUIRES_RESET
        ERROR_DEVICE_IN_LOW_POWER_STATE""",
    0x70010000: "ERROR_INSUFFICIENT_PERMISSIONS ERROR_NOT_AVAILABLE",
    0x70020000: "ERROR_DEPENDENCY_UNAVAILABLE WARNING_DROPPED_DATA",
    0x78000001: """ERROR_UNINITIALIZED ERROR_UNSUPPORTED_VERSION ERROR_UNSUPPORTED_FEATURE
        ERROR_INVALID_ARGUMENT ERROR_INVALID_NULL_HANDLE ERROR_HANDLE_OBJECT_IN_USE
        ERROR_INVALID_NULL_POINTER ERROR_INVALID_SIZE ERROR_UNSUPPORTED_SIZE
        ERROR_UNSUPPORTED_ALIGNMENT ERROR_INVALID_SYNCHRONIZATION_OBJECT
        ERROR_INVALID_ENUMERATION ERROR_UNSUPPORTED_ENUMERATION ERROR_UNSUPPORTED_IMAGE_FORMAT
        ERROR_INVALID_NATIVE_BINARY ERROR_INVALID_GLOBAL_NAME ERROR_INVALID_KERNEL_NAME
        ERROR_INVALID_FUNCTION_NAME ERROR_INVALID_GROUP_SIZE_DIMENSION
        ERROR_INVALID_GLOBAL_WIDTH_DIMENSION ERROR_INVALID_KERNEL_ARGUMENT_INDEX
        ERROR_INVALID_KERNEL_ARGUMENT_SIZE ERROR_INVALID_KERNEL_ATTRIBUTE_VALUE
        ERROR_INVALID_MODULE_UNLINKED ERROR_INVALID_COMMAND_LIST_TYPE ERROR_OVERLAPPING_REGIONS
        WARNING_ACTION_REQUIRED""",
    0x7FFFFFFE: "ERROR_UNKNOWN",
}
RESULT_NAMES = {
    code: f"ZE_RESULT_{name}"
    for first, names in _RESULT_RUNS.items()
    for code, name in enumerate(names.split(), first)
}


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


def error_for(call: str, code: int, detail: str) -> ZeError:
    """The exception that reports result `code` of `call`."""
    result = RESULT_NAMES.get(code, f"result {code:#x}")
    return _ERROR_TYPES.get(result, ZeError)(call, result, detail)
