"""Contexts, and the memory that they allocate."""

cimport cython
from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBuffer_FillInfo, PyBuffer_Release, PyObject_CheckBuffer,
    PyObject_GetBuffer,
)
from libc.stdint cimport INT64_MAX, UINT64_MAX, uint64_t, uintptr_t
from libc.string cimport memset

from dnnl_lz.ze cimport _api as ze
from dnnl_lz.ze._api cimport lz_status, ze_memory_type_t
from dnnl_lz.ze._core cimport (
    ALLOCATION, CONTEXT, Handle, Object, check, child_of, live, require, to_unsigned,
)
from dnnl_lz.ze._device cimport Device, Driver
from dnnl_lz.ze._timeline cimport collect_finished

import re

from numpy import ndarray

from dnnl_lz._base import foreign
from dnnl_lz.ze import _headroom

KIND_NAMES = {
    ze.ZE_MEMORY_TYPE_DEVICE: "device",
    ze.ZE_MEMORY_TYPE_HOST: "host",
    ze.ZE_MEMORY_TYPE_SHARED: "shared",
}
_FIELD_NAME = re.compile(":[^:]*:")
_FREE_POLICIES = "ZE_extension_memory_free_policies"


def free_with_a_wait(Handle memory not None):
    """Have an allocation outlast the work that other libraries may give the device for it."""
    # CUDA waits unasked, and Intel's driver only by this extension.
    if memory.kind == ALLOCATION:
        memory.free_blocks = _FREE_POLICIES in (<Driver?>memory.keep).extensions


cdef class Region(Object):
    """A range of bytes that commands can use: the base of Buffer and of dnnl_lz.Memory."""

    @property
    def address(self):
        """The address of the first byte."""
        live(self)
        return <uintptr_t>self.start

    @property
    def handle(self):
        """The same as `address`: Level Zero knows memory by its address."""
        return self.address

    @property
    def nbytes(self):
        """The size in bytes."""
        return self.size

    @property
    def kind(self):
        """Where it lives: "device", "host" or "shared"."""
        return KIND_NAMES.get(self.memory_type)

    def _raw(self, offset=0, nbytes=None):
        """A Buffer over `nbytes` bytes from `offset` on, by default all of them."""
        cdef Buffer view = Buffer.__new__(Buffer)
        if nbytes is None:
            nbytes = self.size - to_unsigned("offset", offset, 0, self.size)
        view.narrow(self, offset, to_unsigned("nbytes", nbytes, 0, INT64_MAX))
        return view

    cdef bint is_raw(self) noexcept:
        """False for a subclass that gives its bytes a meaning, and guards it in the next five."""
        return True

    cdef int check_copy(self, dst, src, size_t nbytes) except -1:
        """May refuse a copy of which this is one side."""
        return 0

    cdef int check_box(self, dst, src, unit) except -1:
        """The same for a box, all of whose edges are on multiples of `unit` bytes."""
        return 0

    cdef int check_timestamp(self) except -1:
        """May refuse to have a timestamp written at its start."""
        return 0

    cdef object pointee_mismatch(self, pointee):
        """Why it is no argument for a pointer to the type that `pointee` names, or else None."""
        return None

    cdef object fill_pattern(self, pattern):
        """What to fill it with, when the caller gives `pattern`."""
        return pattern

    cdef int narrow(self, Region parent, offset, uint64_t size) except -1:
        """Become `size` bytes of `parent`, from `offset` on."""
        cdef uint64_t skipped = to_unsigned("offset", offset, 0, INT64_MAX)
        self._handle = live(parent)
        if skipped > parent.size or size > parent.size - skipped:
            raise ValueError(
                f"a view of {size} bytes at offset {skipped} does not fit in {parent.size} bytes"
            )
        self.start = parent.start + skipped
        self.size = size
        self.memory_type, self.readonly = parent.memory_type, parent.readonly
        return 0

    cdef int share_with_host(self) except -1:
        """Prepare to hand the address to the buffer protocol."""
        handle = live(self)
        if self.memory_type == ze.ZE_MEMORY_TYPE_DEVICE:
            raise BufferError(
                "the host cannot address device memory; copy it, or use host or shared memory"
            )
        # Some consumers release the buffer early and hold only this object. So once exported,
        # the bytes live as long as it does, whether or not it is destroyed.
        self.exported = handle
        handle.host_shares = True
        free_with_a_wait(handle)
        return 0


@cython.final
cdef class Buffer(Region):
    """Memory that a Context allocated, or a view of it.

    Host and shared buffers support the buffer protocol, as in ``np.frombuffer(buffer, "f4")``.
    """

    def __init__(self):
        raise TypeError("get a Buffer from Context.alloc_device, alloc_host or alloc_shared")

    def view(self, offset=0, nbytes=None):
        """The `nbytes` bytes from `offset` on, by default all of them. It keeps them alive."""
        return self._raw(offset, nbytes)

    def __getbuffer__(self, Py_buffer *buffer, int flags):
        self.share_with_host()
        PyBuffer_FillInfo(buffer, self, self.start, self.size, self.readonly, flags)

    def __repr__(self):
        return self.describe(f"of {self.size} {self.kind} bytes at {<uintptr_t>self.start:#x}")


cdef Buffer buffer_of(Handle handle, ze_memory_type_t memory_type):
    cdef Buffer buffer = Buffer.__new__(Buffer)
    buffer._handle = handle
    buffer.start = <char *>handle.pointer
    buffer.size = handle.nbytes
    buffer.memory_type = memory_type
    return buffer


@cython.final
cdef class Context(Object):
    """Context(driver, *, handle=None, owner=None)

    The scope of memory, modules, queues and events on the devices of one driver.

    With `handle`, it wraps a ze_context_handle_t that other code made on the same driver. That
    context is never destroyed from here, and `owner` is kept alive for as long as it is used.
    """

    def __cinit__(self, driver, *, handle=None, owner=None):
        cdef ze.ze_context_desc_t desc
        cdef Handle own = Handle.__new__(Handle)
        require("driver", driver, Driver)
        self.driver = driver
        own.api = self.driver.api
        own.keep = owner
        if handle is None:
            memset(&desc, 0, sizeof(desc))
            desc.stype = ze.ZE_STRUCTURE_TYPE_CONTEXT_DESC
            with _headroom.for_context():
                own.adopt(CONTEXT, ze.zeContextCreate(
                    own.api, own.api.driver, &desc, <ze.ze_context_handle_t *>&own.pointer
                ))
        else:
            own.pointer = <void *><uintptr_t>to_unsigned("handle", handle, 1, UINT64_MAX)
            check(ze.zeContextGetStatus(own.api, own.pointer))
        own.context = own.pointer
        self._handle = own

    def alloc_device(self, device, nbytes, *, alignment=64, relaxed_limits=False):
        """A Buffer in the memory of `device`, which the host cannot address.

        `relaxed_limits` allows more than `device.properties.max_allocation`. On Intel GPUs,
        modules that touch such a buffer need the build flag LARGE_BUFFER_FLAG.
        """
        handle = self.allocate(ze.ZE_MEMORY_TYPE_DEVICE, device, nbytes, alignment, relaxed_limits)
        return buffer_of(handle, ze.ZE_MEMORY_TYPE_DEVICE)

    def alloc_host(self, nbytes, *, alignment=64, relaxed_limits=False):
        """A Buffer in host memory, which every device of the context can address too."""
        handle = self.allocate(ze.ZE_MEMORY_TYPE_HOST, None, nbytes, alignment, relaxed_limits)
        return buffer_of(handle, ze.ZE_MEMORY_TYPE_HOST)

    def alloc_shared(self, device, nbytes, *, alignment=64, relaxed_limits=False):
        """A Buffer that moves between the host and `device` as they use it.

        It stays in host memory unless `device.shares_concurrently`.
        """
        handle = self.allocate(ze.ZE_MEMORY_TYPE_SHARED, device, nbytes, alignment, relaxed_limits)
        return buffer_of(handle, ze.ZE_MEMORY_TYPE_SHARED)

    def wrap_memory(self, address, nbytes, *, owner=None):
        """A Buffer over memory that other code allocated in this context.

        It is never freed from here, and `owner` is kept alive for as long as it is used. Shared
        memory that the host cannot use at any time counts as device memory.
        """
        cdef ze.ze_device_handle_t device = NULL
        cdef void *base = NULL
        cdef size_t size = 0
        cdef Handle handle = child_of(live(self))
        handle.pointer = <void *><uintptr_t>to_unsigned("address", address, 1, UINT64_MAX)
        handle.nbytes = to_unsigned("nbytes", nbytes, 0, INT64_MAX)
        handle.keep = owner
        cdef ze_memory_type_t memory_type = type_at(handle, handle.pointer, &device)
        if memory_type == ze.ZE_MEMORY_TYPE_UNKNOWN:
            raise ValueError(f"address {address:#x} is not in an allocation of this context")
        check(ze.zeMemGetAddressRange(handle.api, handle.context, handle.pointer, &base, &size))
        size -= <uintptr_t>handle.pointer - <uintptr_t>base
        if handle.nbytes > size:
            raise ValueError(f"nbytes is {nbytes}, but the allocation ends after {size} bytes")
        if memory_type == ze.ZE_MEMORY_TYPE_SHARED and not all(
            [user.shares_concurrently for user in self.driver.devices]
        ):
            memory_type = ze.ZE_MEMORY_TYPE_DEVICE
        elif memory_type == ze.ZE_MEMORY_TYPE_DEVICE:
            handle.device = device
        return buffer_of(handle, memory_type)

    def _find_memory(self, uintptr_t address):
        """The kind at `address` and its device's handle, or None if it is not of this context."""
        cdef ze.ze_device_handle_t device = NULL
        kind = KIND_NAMES.get(type_at(live(self), <void *>address, &device))
        return kind and (kind, <uintptr_t>device if device else None)

    def _share(self):
        """A second Context on the same native one, which `destroy` on this one leaves alone."""
        handle = live(self, "context")
        return Context(self.driver, handle=<uintptr_t>handle.pointer, owner=handle)

    cdef Handle child_on(self, device):
        """An empty handle for an object of this context on `device`."""
        require("device", device, Device)
        if (<Device>device).driver is not self.driver:
            raise ValueError(f"device {device!r} does not belong to the context's driver")
        cdef Handle handle = child_of(live(self, "context"))
        handle.device = (<Device>device).pointer
        return handle

    cdef Handle allocate(
        self, ze_memory_type_t memory_type, device, nbytes, alignment, bint relaxed_limits
    ):
        cdef bint on_host = memory_type == ze.ZE_MEMORY_TYPE_HOST
        cdef Handle handle = child_of(live(self)) if on_host else self.child_on(device)
        cdef size_t boundary = to_unsigned("alignment", alignment, 0, INT64_MAX)
        if boundary & (boundary - 1):
            raise ValueError(f"alignment must be a power of two; got {boundary}")
        handle.nbytes = to_unsigned("nbytes", nbytes, 1, INT64_MAX)
        for user in self.driver.devices if on_host else (device,):
            if handle.nbytes > user.properties.max_allocation and not relaxed_limits:
                raise ValueError(
                    f"nbytes is {nbytes}, but {user.name} allows "
                    f"{user.properties.max_allocation} bytes an allocation"
                )
        # Otherwise the driver may take the pages from the host, where any use of them then faults.
        if memory_type == ze.ZE_MEMORY_TYPE_SHARED and not device.shares_concurrently:
            memory_type, handle.device = ze.ZE_MEMORY_TYPE_HOST, NULL
        collect_finished()
        handle.keep = self.driver
        handle.adopt(ALLOCATION, allocate_native(handle, memory_type, boundary, relaxed_limits))
        if memory_type == ze.ZE_MEMORY_TYPE_SHARED:
            handle.device = NULL
        return handle

    def __repr__(self):
        return self.describe(f"of {self.driver.name}")


cdef ze_memory_type_t type_at(Handle scope, void *address, ze.ze_device_handle_t *device) except *:
    cdef ze.ze_memory_allocation_properties_t found
    memset(&found, 0, sizeof(found))
    found.stype = ze.ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES
    check(ze.zeMemGetAllocProperties(scope.api, scope.context, address, &found, device))
    return found.type


cdef lz_status allocate_native(
    Handle handle, ze_memory_type_t memory_type, size_t alignment, bint relaxed_limits
) noexcept:
    cdef ze.ze_device_mem_alloc_desc_t on_device
    cdef ze.ze_host_mem_alloc_desc_t on_host
    cdef ze.ze_relaxed_allocation_limits_exp_desc_t relaxed
    memset(&on_device, 0, sizeof(on_device))
    memset(&on_host, 0, sizeof(on_host))
    memset(&relaxed, 0, sizeof(relaxed))
    on_device.stype = ze.ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC
    on_host.stype = ze.ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC
    relaxed.stype = ze.ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC
    relaxed.flags = ze.ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE
    if relaxed_limits:
        on_device.pNext = on_host.pNext = &relaxed
    with nogil:
        if memory_type == ze.ZE_MEMORY_TYPE_HOST:
            return ze.zeMemAllocHost(
                handle.api, handle.context, &on_host, handle.nbytes, alignment, &handle.pointer
            )
        if memory_type == ze.ZE_MEMORY_TYPE_DEVICE:
            return ze.zeMemAllocDevice(
                handle.api, handle.context, &on_device, handle.nbytes, alignment, handle.device,
                &handle.pointer,
            )
        return ze.zeMemAllocShared(
            handle.api, handle.context, &on_device, &on_host, handle.nbytes, alignment,
            handle.device, &handle.pointer,
        )


cdef Handle context_child(context, device):
    """An empty handle for an object that the user makes in `context` on `device`."""
    require("context", context, Context)
    return (<Context>context).child_on(device)


@cython.final
@cython.no_gc
cdef class HostBytes(Handle):
    """An export of a Python object's bytes, which stops it from moving or freeing them."""

    cdef Py_buffer view

    def __dealloc__(self):
        PyBuffer_Release(&self.view)


cdef Region as_region(str name, value, bint writable):
    """A Region as it is, or one of no context over the bytes of an array or the like."""
    if isinstance(value, Region):
        return value
    if not PyObject_CheckBuffer(value):
        raise TypeError(
            f"{name} must be a Buffer, a Memory or an array; got {type(value).__name__}"
        )
    if isinstance(value, ndarray):
        foreign.check_plain(name, value)
    cdef HostBytes export = HostBytes.__new__(HostBytes)
    # NumPy refuses to spell the format of types such as bfloat16, but has a flag for objects.
    holds_objects = getattr(getattr(value, "dtype", None), "hasobject", None)
    cdef int flags = PyBUF_C_CONTIGUOUS | (PyBUF_FORMAT if holds_objects is None else 0)
    try:
        PyObject_GetBuffer(value, &export.view, flags)
    except (BufferError, ValueError) as error:
        raise ValueError(f"{name} must be C-contiguous ({error})") from None
    if holds_objects is None and export.view.format != NULL:
        holds_objects = "O" in _FIELD_NAME.sub("", export.view.format.decode("utf-8", "replace"))
    if holds_objects:
        raise TypeError(f"{name} holds Python objects, whose bytes cannot be copied")
    if writable and export.view.readonly:
        raise ValueError(f"{name} is read-only")
    cdef Region region = Region.__new__(Region)
    region._handle = export
    region.start = <char *>export.view.buf
    region.size = export.view.len
    return region


cdef bytes bytes_of(str name, value):
    """A copy of the bytes of a host object that is passed by value."""
    if isinstance(value, Region) or not PyObject_CheckBuffer(value):
        raise TypeError(
            f"{name} must be bytes, or a NumPy scalar or record; got {type(value).__name__}"
        )
    region = as_region(name, value, False)
    return region.start[:region.size]
