"""Drivers and devices. They live as long as the process, and are read once."""

cimport cython
from libc.stdint cimport uint8_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memset
from posix.dlfcn cimport dlsym

from dnnl_lz.ze cimport _api as ze
from dnnl_lz.ze._api cimport lz_api, lz_status
from dnnl_lz.ze._core cimport bind_library, check, to_unsigned

from uuid import UUID

from dnnl_lz.ze import properties
from dnnl_lz.ze.errors import ZeError
from dnnl_lz.ze.properties import Fault


cdef extern from "portable_driver.h":
    const char *DNNL_LZ_PORTABLE_DRIVER_EXT_NAME

ctypedef lz_status (*Lister)(const lz_api *, void *, uint32_t *, void *) noexcept nogil
ctypedef int (*Translator)(int handle_type, void *handle, void **translated) noexcept nogil

# An extension of Intel's driver, which tells of a device's dot product instructions.
cdef struct DotProducts:
    uint32_t stype
    void *next
    uint32_t flags

cdef str DOT_PRODUCTS_EXTENSION = "ZE_intel_experimental_device_module_dp_properties"
cdef uint32_t DOT_PRODUCTS_TYPE = 0x00030013, HAS_DPAS = 1 << 1

cdef int DRIVER_HANDLE_TYPE = 0
_DEVICE_TYPES = {1: "gpu", 2: "cpu", 3: "fpga", 4: "mca", 5: "npu"}
# Only this module can make drivers and devices, so none is ever without its handle.
cdef object FROM_DISCOVERY = object()


@cython.final
cdef class Driver:
    """A Level Zero driver, as `drivers()` lists them."""

    def __cinit__(self, origin=None):
        if origin is not FROM_DISCOVERY:
            raise TypeError("get a Driver from ze.drivers()")

    @property
    def handle(self):
        """The raw ze_driver_handle_t, as an integer."""
        return <uintptr_t>self.api.driver

    def __repr__(self):
        return f"<Driver {self.name!r} with {[device.name for device in self.devices]}>"


@cython.final
cdef class Device:
    """A device of a driver, as `devices()` lists them."""

    def __cinit__(self, origin=None):
        if origin is not FROM_DISCOVERY:
            raise TypeError("get a Device from ze.devices() or ze.find_device()")

    @property
    def handle(self):
        """The raw ze_device_handle_t, as an integer."""
        return <uintptr_t>self.pointer

    def global_timestamps(self):
        """The host's clock in nanoseconds and the device's in ticks, read at one moment."""
        cdef uint64_t host = 0, device = 0
        cdef lz_status status
        cdef const lz_api *api = self.driver.api
        with nogil:
            status = ze.zeDeviceGetGlobalTimestamps(api, self.pointer, &host, &device)
        check(status)
        return host, device

    cdef object queue_group(self, ordinal):
        """The queue group `ordinal`; by default, the first that runs kernels."""
        if ordinal is not None:
            return self.queue_groups[to_unsigned("ordinal", ordinal, 0, len(self.queue_groups) - 1)]
        for group in self.queue_groups:
            if group.compute:
                return group
        raise ValueError(f"{self.name} has no queue group that runs kernels")

    def __repr__(self):
        return f"<Device {self.type} {self.name!r}>"


def start(uintptr_t library):
    """Start Level Zero in a library that dlopen has opened."""
    cdef lz_api *api = bind_library(<void *>library)
    cdef lz_status status
    with nogil:
        status = ze.zeInit(api, 0)
    check(status)


def open_drivers(uintptr_t library, bint through_loader, known, list faults):
    """The drivers of a started library, but for the `known` handles.

    A driver or a device that fails is left out, with a Fault in `faults`.
    """
    cdef lz_api *api = bind_library(<void *>library)
    cdef Driver driver
    drivers = []
    for number, record in enumerate(list_records(list_drivers, api, NULL, sizeof(void *), 0)):
        if <uintptr_t>(<void **><char *>record)[0] in known:
            continue
        api = bind_library(<void *>library)
        api.driver = (<void **><char *>record)[0]
        driver = Driver(FROM_DISCOVERY)
        driver.api = api
        driver.through_loader = through_loader
        driver.wraps_handles = through_loader and is_wrapper(<void *>library, api.driver)
        try:
            read_driver(driver, faults)
            drivers.append(driver)
        except ZeError as error:
            faults.append(Fault(f"driver {number}", None, str(error)))
    return drivers


cdef bint is_wrapper(void *loader, void *driver) noexcept:
    """Whether the loader has wrapped a driver's handle. One that cannot say may have."""
    cdef Translator translate = <Translator>dlsym(loader, "zelLoaderTranslateHandle")
    cdef void *own = NULL
    return translate == NULL or translate(DRIVER_HANDLE_TYPE, driver, &own) != 0 or own != driver


cdef lz_status list_drivers(
    const lz_api *api, void *_owner, uint32_t *count, void *drivers
) noexcept nogil:
    return ze.zeDriverGet(api, count, <ze.ze_driver_handle_t *>drivers)


cdef list list_records(Lister lister, const lz_api *api, void *owner, size_t size, int stype):
    """What a count-then-fill query returns, as one bytes object per record."""
    cdef uint32_t count = 0, index
    check(lister(api, owner, &count, NULL))
    storage = bytearray(count * size)
    cdef char *records = storage
    for index in range(count):
        (<int *>(records + index * size))[0] = stype
    if count:
        check(lister(api, owner, &count, records))
    return [records[index * size:(index + 1) * size] for index in range(count)]


# The header's wrappers take typed pointers; these give them the one type of a Lister.
cdef lz_status list_extensions(const lz_api *api, void *o, uint32_t *n, void *out) noexcept nogil:
    return ze.zeDriverGetExtensionProperties(api, o, n, <ze.ze_driver_extension_properties_t *>out)


cdef lz_status list_devices(const lz_api *api, void *o, uint32_t *n, void *out) noexcept nogil:
    return ze.zeDeviceGet(api, o, n, <ze.ze_device_handle_t *>out)


cdef lz_status list_memories(const lz_api *api, void *o, uint32_t *n, void *out) noexcept nogil:
    return ze.zeDeviceGetMemoryProperties(api, o, n, <ze.ze_device_memory_properties_t *>out)


cdef lz_status list_caches(const lz_api *api, void *o, uint32_t *n, void *out) noexcept nogil:
    return ze.zeDeviceGetCacheProperties(api, o, n, <ze.ze_device_cache_properties_t *>out)


cdef lz_status list_groups(const lz_api *api, void *o, uint32_t *n, void *out) noexcept nogil:
    return ze.zeDeviceGetCommandQueueGroupProperties(
        api, o, n, <ze.ze_command_queue_group_properties_t *>out
    )


cdef object to_uuid(const uint8_t *identifier):
    return UUID(bytes=(<const char *>identifier)[:16])


cdef str to_text(const char *name):
    return name.decode("utf-8", "replace").strip()


cdef int read_driver(Driver driver, list faults) except -1:
    cdef Device device
    cdef const lz_api *api = driver.api
    cdef uint32_t version = 0
    cdef ze.ze_driver_properties_t found
    memset(&found, 0, sizeof(found))
    found.stype = ze.ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES
    check(ze.zeDriverGetProperties(api, api.driver, &found))
    check(ze.zeDriverGetApiVersion(api, api.driver, &version))
    driver.version = found.driverVersion
    driver.uuid = to_uuid(found.uuid.id)
    driver.api_version = divmod(<object>version, 1 << 16)

    records = list_records(
        list_extensions, api, api.driver, sizeof(ze.ze_driver_extension_properties_t), 0
    )
    driver.extensions = tuple([
        to_text((<ze.ze_driver_extension_properties_t *><char *>record).name) for record in records
    ])
    driver.is_portable = DNNL_LZ_PORTABLE_DRIVER_EXT_NAME.decode() in driver.extensions
    driver.name = "dnnl_lz portable driver" if driver.is_portable else "system driver"

    records = list_records(list_devices, api, api.driver, sizeof(void *), 0)
    devices = []
    for record in records:
        device = Device(FROM_DISCOVERY)
        device.driver, device.pointer = driver, (<void **><char *>record)[0]
        try:
            read_device(device)
            devices.append(device)
        except ZeError as error:
            faults.append(Fault(device.name or "a device", device.type, str(error)))
    driver.devices = tuple(devices)
    return 0


cdef int read_device(Device device) except -1:
    cdef const lz_api *api = device.driver.api
    device.properties = read_properties(api, device.pointer)
    device.name = device.properties.name
    device.type = device.properties.type
    device.compute = read_compute(api, device.pointer, &device.limits)
    has_dot_products = DOT_PRODUCTS_EXTENSION in device.driver.extensions
    device.module = read_module(api, device.pointer, has_dot_products)
    device.memory = read_memories(api, device.pointer)
    device.shares_concurrently = read_concurrency(api, device.pointer)
    device.cache_sizes = read_cache_sizes(api, device.pointer)
    device.queue_groups = read_queue_groups(api, device.pointer)
    return 0


cdef object read_properties(const lz_api *api, void *device):
    cdef ze.ze_device_properties_t found
    memset(&found, 0, sizeof(found))
    # This type gives the timer in ticks per second; the older one rounds to whole nanoseconds.
    found.stype = ze.ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2
    check(ze.zeDeviceGetProperties(api, device, &found))
    return properties.DeviceProperties(
        name=to_text(found.name),
        type=_DEVICE_TYPES.get(found.type, "other"),
        vendor_id=found.vendorId,
        device_id=found.deviceId,
        uuid=to_uuid(found.uuid.id),
        integrated=bool(found.flags & ze.ZE_DEVICE_PROPERTY_FLAG_INTEGRATED),
        clock_mhz=found.coreClockRate,
        max_allocation=found.maxMemAllocSize,
        slices=found.numSlices,
        subslices_per_slice=found.numSubslicesPerSlice,
        eus_per_subslice=found.numEUsPerSubslice,
        threads_per_eu=found.numThreadsPerEU,
        simd_width=found.physicalEUSimdWidth,
        timer_frequency=found.timerResolution,
        timestamp_bits=found.timestampValidBits,
        kernel_timestamp_bits=found.kernelTimestampValidBits,
    )


cdef object read_compute(const lz_api *api, void *device, ze.ze_device_compute_properties_t *found):
    found.stype = ze.ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES
    check(ze.zeDeviceGetComputeProperties(api, device, found))
    cdef uint32_t count = min(found.numSubGroupSizes, <uint32_t>ze.ZE_SUBGROUPSIZE_COUNT)
    return properties.ComputeProperties(
        max_total_group_size=found.maxTotalGroupSize,
        max_group_size=(found.maxGroupSizeX, found.maxGroupSizeY, found.maxGroupSizeZ),
        max_groups=(found.maxGroupCountX, found.maxGroupCountY, found.maxGroupCountZ),
        max_local_memory=found.maxSharedLocalMemory,
        sub_group_sizes=tuple([size for size in found.subGroupSizes[:count]]),
    )


cdef object read_module(const lz_api *api, void *device, bint has_dot_products):
    cdef ze.ze_device_module_properties_t found
    cdef DotProducts dot_products = DotProducts(DOT_PRODUCTS_TYPE, NULL, 0)
    memset(&found, 0, sizeof(found))
    found.pNext = &dot_products if has_dot_products else NULL
    found.stype = ze.ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES
    check(ze.zeDeviceGetModuleProperties(api, device, &found))
    version = <object>found.spirvVersionSupported
    return properties.ModuleProperties(
        spirv_version=divmod(version, 1 << 16) if version else None,
        fp16=bool(found.flags & ze.ZE_DEVICE_MODULE_FLAG_FP16),
        fp64=bool(found.flags & ze.ZE_DEVICE_MODULE_FLAG_FP64),
        int64_atomics=bool(found.flags & ze.ZE_DEVICE_MODULE_FLAG_INT64_ATOMICS),
        max_arguments_size=found.maxArgumentsSize,
        native_uuid=to_uuid(found.nativeKernelSupported.id),
        dpas=bool(dot_products.flags & HAS_DPAS),
    )


cdef tuple read_memories(const lz_api *api, void *device):
    cdef ze.ze_device_memory_properties_t *found
    memories = []
    for record in list_records(
        list_memories, api, device, sizeof(found[0]), ze.ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES
    ):
        found = <ze.ze_device_memory_properties_t *><char *>record
        memories.append(properties.MemoryProperties(
            to_text(found.name), found.totalSize, found.maxClockRate, found.maxBusWidth
        ))
    return tuple(memories)


cdef bint read_concurrency(const lz_api *api, void *device) except -1:
    cdef ze.ze_device_memory_access_properties_t found
    memset(&found, 0, sizeof(found))
    found.stype = ze.ZE_STRUCTURE_TYPE_DEVICE_MEMORY_ACCESS_PROPERTIES
    check(ze.zeDeviceGetMemoryAccessProperties(api, device, &found))
    return found.sharedSingleDeviceAllocCapabilities & ze.ZE_MEMORY_ACCESS_CAP_FLAG_CONCURRENT != 0


cdef tuple read_cache_sizes(const lz_api *api, void *device):
    records = list_records(
        list_caches, api, device, sizeof(ze.ze_device_cache_properties_t),
        ze.ZE_STRUCTURE_TYPE_DEVICE_CACHE_PROPERTIES,
    )
    return tuple([
        (<ze.ze_device_cache_properties_t *><char *>record).cacheSize for record in records
    ])


cdef tuple read_queue_groups(const lz_api *api, void *device):
    cdef ze.ze_command_queue_group_properties_t *found
    groups = []
    for record in list_records(
        list_groups, api, device, sizeof(found[0]),
        ze.ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES,
    ):
        found = <ze.ze_command_queue_group_properties_t *><char *>record
        groups.append(properties.QueueGroupProperties(
            ordinal=len(groups),
            compute=bool(found.flags & ze.ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE),
            copy=bool(found.flags & ze.ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY),
            queues=found.numQueues,
            max_fill_pattern=found.maxMemoryFillPatternSize,
        ))
    return tuple(groups)
