"""Level Zero for Python: one class per object of its core API.

Objects keep their parents alive, and command lists keep alive all that they refer to, so any
order of `destroy()`, `del` and exit is safe. Importing starts no driver; `drivers()` does.
"""

from ._command_list import CommandList
from ._context import Buffer, Context
from ._device import Device, Driver
from ._event import Event, EventPool
from ._module import Kernel, Module
from ._queue import CommandQueue, Fence
from ._source import read_interface
from .discovery import devices, discovery_report, drivers, find_device, portable_driver_path
from .errors import (
    BuildError,
    CompileError,
    DeviceLostError,
    NoDeviceError,
    OutOfMemoryError,
    ZeError,
)
from .interface import Constant, Interface, LocalMemory, Parameter
from .properties import (
    ComputeProperties,
    DeviceProperties,
    KernelProperties,
    MemoryProperties,
    ModuleProperties,
    QueueGroupProperties,
    Timestamps,
)

# The build flag that Intel GPUs need on each module that touches a buffer over their usual limit.
LARGE_BUFFER_FLAG = "-ze-opt-greater-than-4GB-buffer-required"

__all__ = [
    "LARGE_BUFFER_FLAG",
    "Buffer",
    "BuildError",
    "CommandList",
    "CommandQueue",
    "CompileError",
    "ComputeProperties",
    "Constant",
    "Context",
    "Device",
    "DeviceLostError",
    "DeviceProperties",
    "Driver",
    "Event",
    "EventPool",
    "Fence",
    "Interface",
    "Kernel",
    "KernelProperties",
    "LocalMemory",
    "MemoryProperties",
    "Module",
    "ModuleProperties",
    "NoDeviceError",
    "OutOfMemoryError",
    "Parameter",
    "QueueGroupProperties",
    "Timestamps",
    "ZeError",
    "devices",
    "discovery_report",
    "drivers",
    "find_device",
    "portable_driver_path",
    "read_interface",
]
