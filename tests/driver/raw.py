"""The driver's C API through ctypes. Unlike dnnl_lz.ze, it lets a test break the rules."""

import ctypes
import functools
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from tests.driver.headers import CONSTANTS, FUNCTIONS, STRUCTS

KERNELS = Path(__file__).parent / "kernels"
FOREVER = 2**64 - 1
HOST_SCOPE = CONSTANTS["ZE_EVENT_SCOPE_FLAG_HOST"]
HOST_VISIBLE = CONSTANTS["ZE_EVENT_POOL_FLAG_HOST_VISIBLE"]
TIMED = HOST_VISIBLE | CONSTANTS["ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP"]
NO_EVENTS = (None, 0, None)

_RESULTS = {
    value: name.removeprefix("ZE_RESULT_").removeprefix("ERROR_")
    for name, value in CONSTANTS.items()
    if name.startswith("ZE_RESULT_")
}
_SCALARS = {
    "char": ctypes.c_char,
    "ze_bool_t": ctypes.c_uint8,
    "uint8_t": ctypes.c_uint8,
    "uint64_t": ctypes.c_uint64,
    "size_t": ctypes.c_size_t,
}


class DriverError(Exception):
    """Reads "RESULT: reason"."""


class Local(int):
    """A local-memory argument of this many bytes."""


def refused(pattern):
    return pytest.raises(DriverError, match=pattern)


@functools.cache
def _ctype(name):
    if "*" in name or name.endswith("_handle_t"):
        return ctypes.c_void_p
    if name not in STRUCTS:
        return _SCALARS.get(name, ctypes.c_uint32)
    fields = [
        (field, _ctype(kind) * int(CONSTANTS.get(length, length)) if length else _ctype(kind))
        for kind, field, length in STRUCTS[name]
    ]
    return type(name, (ctypes.Structure,), {"_fields_": fields})


def record(name, **fields):
    """A ze_<name>_t with its stype set."""
    if stype := CONSTANTS.get(f"ZE_STRUCTURE_TYPE_{name.upper()}"):
        fields.setdefault("stype", stype)
    return _ctype(f"ze_{name}_t")(**fields)


def handles(*values):
    return (ctypes.c_void_p * len(values))(*values)


def events(signal=None, waits=()):
    """The last three arguments of an append."""
    return signal, len(waits), handles(*waits)


def _argument(value):
    if isinstance(value, np.ndarray):
        return value.ctypes.data
    return ctypes.byref(value) if isinstance(value, ctypes.Structure) else value


class Session(ExitStack):
    """A context on one device; it destroys what it made when it closes.

    `session.MemFree(...)` calls zeMemFree, and returns False for NOT_READY.
    """

    def __init__(self, library, index=0):
        super().__init__()
        self.library = library
        self.driver = None
        self._alive = {}
        (self.driver,) = self.listed(self.DriverGet)
        self.device = self.listed(self.DeviceGet, self.driver)[index]
        self.context = self.create("Context", self.driver, record("context_desc"))
        groups = self.listed(
            self.DeviceGetCommandQueueGroupProperties,
            self.device,
            item=type(record("command_queue_group_properties")),
        )
        compute = CONSTANTS["ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE"]
        self.ordinal = next(i for i, group in enumerate(groups) if group.flags & compute)
        self.takes_spirv = bool(self.properties("Module").spirvVersionSupported)

    def __getattr__(self, name):
        function = getattr(self.library, f"ze{name}")
        function.argtypes = [_ctype(kind) for kind in FUNCTIONS[f"ze{name}"][2]]
        return lambda *arguments: self._check(function(*map(_argument, arguments)))

    def _check(self, status):
        result = _RESULTS[status]
        if result not in ("SUCCESS", "NOT_READY"):
            reason = ctypes.c_char_p(b"")
            if self.driver:
                self.DriverGetLastErrorDescription(self.driver, ctypes.byref(reason))
            raise DriverError(f"{result}: {reason.value.decode(errors='replace')}")
        return result == "SUCCESS"

    def listed(self, function, *arguments, item=ctypes.c_void_p, count=ctypes.c_uint32):
        """The answer of a function that is called once for the count and once for the items."""
        size = count()
        function(*arguments, ctypes.byref(size), None)
        items = (item * size.value)()
        function(*arguments, ctypes.byref(size), items)
        return items

    def properties(self, kind="", **fields):
        found = record("_".join(filter(None, ["device", kind.lower(), "properties"])), **fields)
        getattr(self, f"DeviceGet{kind}Properties")(self.device, found)
        return found

    def answer(self, function, *arguments, kind=ctypes.c_void_p):
        """What a function writes through its last argument."""
        out = kind(85)
        function(*arguments, ctypes.byref(out))
        return out.value

    def _own(self, make, destroy):
        handle = ctypes.c_void_p()
        make(ctypes.byref(handle))
        self._alive[handle.value] = destroy
        self.callback(self.destroy, handle.value)
        return handle.value

    def destroy(self, handle):
        if handle in self._alive:
            self._alive[handle](handle)
            del self._alive[handle]

    def create(self, kind, *arguments, variant="", after=()):
        make = getattr(self, f"{kind}Create{variant}")
        return self._own(lambda out: make(*arguments, out, *after), getattr(self, f"{kind}Destroy"))

    def allocate(self, size, kind="Device", alignment=0, chain=None):
        device, host = record("device_mem_alloc_desc"), record("host_mem_alloc_desc")
        device.pNext = host.pNext = chain and ctypes.addressof(chain)
        arguments = {
            "Device": (device, size, alignment, self.device),
            "Host": (host, size, alignment),
            "Shared": (device, host, size, alignment, self.device),
        }[kind]
        return self._own(
            functools.partial(getattr(self, f"MemAlloc{kind}"), self.context, *arguments),
            functools.partial(self.MemFree, self.context),
        )

    def _queue_desc(self, fields):
        return record("command_queue_desc", **{"ordinal": self.ordinal, **fields})

    def queue(self, **fields):
        return self.create("CommandQueue", self.context, self.device, self._queue_desc(fields))

    def immediate(self, **fields):
        desc = self._queue_desc(fields)
        return self.create("CommandList", self.context, self.device, desc, variant="Immediate")

    def list(self, ordinal=None, flags=0):
        ordinal = self.ordinal if ordinal is None else ordinal
        desc = record("command_list_desc", commandQueueGroupOrdinal=ordinal, flags=flags)
        return self.create("CommandList", self.context, self.device, desc)

    def pool(self, flags=HOST_VISIBLE):
        desc = record("event_pool_desc", flags=flags, count=1)
        return self.create("EventPool", self.context, desc, 0, None)

    def event(self, flags=HOST_VISIBLE, scope=HOST_SCOPE, pool=None, index=0):
        desc = record("event_desc", signal=scope, index=index)
        return self.create("Event", pool or self.pool(flags), desc)

    def counter_event(self, flags=0, chain=None):
        desc = record(
            "event_counter_based_desc",
            flags=flags,
            signal=HOST_SCOPE,
            pNext=chain and ctypes.addressof(chain),
        )
        make = functools.partial(self.EventCounterBasedCreate, self.context, self.device, desc)
        return self._own(make, self.EventDestroy)

    def fence(self, queue, flags=0):
        return self.create("Fence", queue, record("fence_desc", flags=flags))

    def source(self):
        return (KERNELS / ("kernels.spv" if self.takes_spirv else "kernels.ptx")).read_bytes()

    def module(self, code=None, native=False, constants=None, flags=b"", log=None):
        code = self.source() if code is None else code
        ids = np.array(list(constants or {}), np.uint32)
        values = np.array(list((constants or {}).values()), np.int32)
        pointers = handles(*(values[i:].ctypes.data for i in range(len(values))))
        given = record(
            "module_constants",
            numConstants=len(ids),
            pConstantIds=ids.ctypes.data,
            pConstantValues=ctypes.addressof(pointers),
        )
        desc = record(
            "module_desc",
            format=int(native or not self.takes_spirv),
            inputSize=len(code),
            pInputModule=ctypes.cast(code, ctypes.c_void_p),
            pBuildFlags=ctypes.cast(flags, ctypes.c_void_p),
            pConstants=ctypes.addressof(given),
        )
        return self.create("Module", self.context, self.device, desc, after=[log])

    def native_binary(self, module):
        get = self.ModuleGetNativeBinary
        return bytes(self.listed(get, module, item=ctypes.c_uint8, count=ctypes.c_size_t))

    def kernel(self, name, module=None):
        text = name.encode()
        desc = record("kernel_desc", pKernelName=ctypes.cast(text, ctypes.c_void_p))
        return self.create("Kernel", module or self.test_module, desc)

    @functools.cached_property
    def test_module(self):
        """The test kernels, compiled once for each library."""
        if "binary" not in vars(self.library):
            self.library.binary = self.native_binary(self.module())
        return self.module(self.library.binary, native=True)

    def set_argument(self, kernel, index, value):
        """An int is a pointer; values are NumPy scalars or arrays."""
        if value is None or isinstance(value, Local):
            self.KernelSetArgumentValue(kernel, index, value or 8, None)
        else:
            data = np.array(value, np.uintp if isinstance(value, int) else None)
            self.KernelSetArgumentValue(kernel, index, data.nbytes, data)

    def launch(self, commands, kernel, *arguments, groups=(1, 1, 1), size=(1, 1, 1), **order):
        for index, value in enumerate(arguments):
            self.set_argument(kernel, index, value)
        self.KernelSetGroupSize(kernel, *size)
        counts = _ctype("ze_group_count_t")(*groups)
        self.CommandListAppendLaunchKernel(commands, kernel, counts, *events(**order))

    def copy(self, commands, dst, src, size, **order):
        self.CommandListAppendMemoryCopy(commands, dst, src, size, *events(**order))

    def copy_region(self, commands, dst, dst_origin, src, src_origin, extent, pitches):
        """Both sides have the same row and slice `pitches`."""
        dst_region, src_region = (
            _ctype("ze_copy_region_t")(*origin, *extent) for origin in (dst_origin, src_origin)
        )
        self.CommandListAppendMemoryCopyRegion(
            commands, dst, dst_region, *pitches, src, src_region, *pitches, *NO_EVENTS
        )

    def fill(self, commands, dst, pattern, size, **order):
        append = self.CommandListAppendMemoryFill
        append(commands, dst, pattern, len(pattern), size, *events(**order))

    def barrier(self, commands, **order):
        self.CommandListAppendBarrier(commands, *events(**order))

    def execute(self, queue, *lists, fence=None):
        self.CommandQueueExecuteCommandLists(queue, len(lists), handles(*lists), fence)

    def wait(self, queue):
        assert self.CommandQueueSynchronize(queue, FOREVER)

    def run(self, commands):
        """Closes a list, executes it on a new queue and waits."""
        queue = self.queue()
        self.CommandListClose(commands)
        self.execute(queue, commands)
        self.wait(queue)

    @functools.cached_property
    def synchronous(self):
        return self.immediate(mode=CONSTANTS["ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS"])

    def upload(self, array, kind="Device"):
        memory = self.allocate(array.nbytes, kind)
        self.copy(self.synchronous, memory, array, array.nbytes)
        return memory

    def download(self, memory, count, dtype=np.uint8):
        array = np.full(count, 85, dtype)
        self.copy(self.synchronous, array, memory, array.nbytes)
        return array

    def timestamps(self, event):
        result = record("kernel_timestamp_result")
        assert self.EventQueryKernelTimestamp(event, result)
        return result.context.kernelStart, result.context.kernelEnd

    def clocks(self):
        host, device = ctypes.c_uint64(), ctypes.c_uint64()
        self.DeviceGetGlobalTimestamps(self.device, ctypes.byref(host), ctypes.byref(device))
        return host.value, device.value
