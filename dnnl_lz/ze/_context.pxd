cimport cython
from libc.stdint cimport uint64_t

from dnnl_lz.ze._api cimport ze_memory_type_t
from dnnl_lz.ze._core cimport Handle, Object
from dnnl_lz.ze._device cimport Device, Driver


cdef class Region(Object):
    cdef char *start
    cdef size_t size
    cdef ze_memory_type_t memory_type
    cdef Handle exported
    cdef readonly bint readonly
    """Whether its owner forbids writing to it."""

    cdef bint is_raw(self) noexcept
    cdef int check_copy(self, dst, src, size_t nbytes) except -1
    cdef int check_box(self, dst, src, unit) except -1
    cdef int check_timestamp(self) except -1
    cdef object pointee_mismatch(self, pointee)
    cdef object fill_pattern(self, pattern)
    cdef int narrow(self, Region parent, offset, uint64_t size) except -1
    cdef int share_with_host(self) except -1


@cython.final
cdef class Buffer(Region):
    pass


@cython.final
cdef class Context(Object):
    cdef readonly Driver driver
    """The driver that it belongs to."""

    cdef Handle child_on(self, device)
    cdef Handle allocate(
        self, ze_memory_type_t memory_type, device, nbytes, alignment, bint relaxed_limits)


cdef Handle context_child(context, device)
cdef Region as_region(str name, value, bint writable)
cdef bytes bytes_of(str name, value)
