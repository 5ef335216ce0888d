cimport cython

from dnnl_lz.ze._api cimport lz_api, ze_device_compute_properties_t


@cython.final
cdef class Driver:
    cdef const lz_api *api
    cdef object __weakref__
    cdef readonly str name
    """A readable name."""
    cdef readonly object version
    """The driver's own version number."""
    cdef readonly tuple api_version
    """The version of Level Zero that it reports, as (major, minor)."""
    cdef readonly object uuid
    """The driver's UUID."""
    cdef readonly tuple extensions
    """The names of its extensions."""
    cdef readonly bint is_portable
    """Whether this is dnnl_lz's portable driver."""
    cdef readonly bint through_loader
    """Whether calls pass through the system's Level Zero loader."""
    cdef readonly bint wraps_handles
    """Whether raw handles are the loader's wrappers, as they are when it has several drivers."""
    cdef readonly tuple devices
    """Its devices."""


@cython.final
cdef class Device:
    cdef void *pointer
    cdef ze_device_compute_properties_t limits
    cdef object __weakref__
    cdef readonly Driver driver
    """The driver that serves it."""
    cdef readonly str name
    """The model name."""
    cdef readonly str type
    """One of "cpu", "gpu", "fpga", "mca", "npu" and "other"."""
    cdef readonly object properties
    """Its DeviceProperties."""
    cdef readonly object compute
    """Its ComputeProperties."""
    cdef readonly object module
    """Its ModuleProperties."""
    cdef readonly tuple memory
    """The MemoryProperties of each of its memories."""
    cdef readonly bint shares_concurrently
    """Whether the host may use the driver's shared memory at any time, as it uses its own."""
    cdef readonly tuple cache_sizes
    """The bytes in each cache that the driver reports."""
    cdef readonly tuple queue_groups
    """The QueueGroupProperties of each of its queue groups, by ordinal."""

    cdef object queue_group(self, ordinal)
