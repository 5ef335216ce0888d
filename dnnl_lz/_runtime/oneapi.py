"""DLPack's kDLOneAPI: unified shared memory of a SYCL platform's default context.

The device's number is its place among SYCL's devices, of all back ends. dpctl knows both.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from typing import Any, NamedTuple

from .. import ze
from . import sycl

_SAME_CONTEXT = "import dpctl before you make the Engine, which then works in SYCL's context"


class Place(NamedTuple):
    """A device as SYCL sees it."""

    number: int
    context: ze.Context  # the default one
    queue: Any  # dpctl's usual queue there, on which dpnp's arrays are


@functools.cache
def place_of(device: ze.Device) -> Place:
    """Where SYCL has `device`. Raises BufferError if it cannot tell."""
    try:
        dpctl: Any = importlib.import_module("dpctl")
    except ImportError as error:
        raise BufferError(f"kDLOneAPI needs the package dpctl ({error})") from None
    try:
        library = sycl.Library(dpctl._sycl_queue.__file__)
        for number, theirs in enumerate(dpctl.get_devices()):
            if library.native_device(theirs.addressof_ref()) == device.handle:
                default = theirs.sycl_platform.default_context
                handle = library.native_context(default.addressof_ref())
                context = ze.Context(device.driver, handle=handle, owner=default)
                return Place(number, context, dpctl.get_device_cached_queue((default, theirs)))
    except (RuntimeError, dpctl.SyclQueueCreationError) as error:
        raise BufferError(f"kDLOneAPI needs SYCL: {error}") from None
    raise BufferError(
        f"kDLOneAPI needs SYCL to list {device.name} under Level Zero; see ONEAPI_DEVICE_SELECTOR"
    )


def _place_in_use(device: ze.Device) -> Place | None:
    """The same, if the program uses dpctl and SYCL has the device."""
    if sys.modules.get("dpctl") is not None and not device.driver.is_portable:
        with contextlib.suppress(BufferError):
            return place_of(device)
    return None


def default_context(device: ze.Device) -> ze.Context | None:
    """SYCL's context for `device`, if the program uses dpctl."""
    place = _place_in_use(device)
    return place and place.context


def is_queue(stream: Any) -> bool:
    """Whether `stream` is what dpctl passes for DLPack's argument of that name."""
    return isinstance(stream, getattr(sys.modules.get("dpctl"), "SyclQueue", ()))


def check_export(device: ze.Device, address: int) -> None:
    """Refuse memory that the driver does not count as part of SYCL's context."""
    if place_of(device).context._find_memory(address) is None:
        raise BufferError(f"SYCL cannot use the memory of this engine's context; {_SAME_CONTEXT}")


def check_import(context: ze.Context, device: ze.Device, address: int) -> str:
    """The kind of the memory at `address`, if kernels of `context` on `device` may use it."""
    found = context._find_memory(address)
    if found is None:
        raise BufferError(
            "tensor is not Level Zero memory of this engine's context; choose a level_zero device "
            f"for it, and {_SAME_CONTEXT}, or copy it with from_numpy()"
        )
    kind, owner = found
    if kind != "host" and owner not in (None, device.handle):
        raise BufferError(f"tensor is on another device than the engine's {device.name}")
    # The driver moves shared memory by page faults, which system calls on it would not survive.
    return "host" if kind == "host" else "device"


def stream_for(device: ze.Device, source: Any) -> Any:
    """The `stream` to ask of a producer: a queue that it makes wait for its work, or None."""
    place = None if _is_pytorch(source) else _place_in_use(device)
    return place and place.queue


def wait_for(source: Any, stream: Any) -> None:
    """Wait for the work of a producer that was given `stream`."""
    if stream is not None:
        stream.wait()
    elif _is_pytorch(source):
        # PyTorch orders nothing when it exports an xpu tensor.
        sys.modules["torch"].xpu.current_stream(source.device).synchronize()


def _is_pytorch(source: Any) -> bool:
    return isinstance(source, getattr(sys.modules.get("torch"), "Tensor", ()))
