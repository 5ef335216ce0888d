cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy

from dnnl_lz.ze._calls cimport References
from dnnl_lz.ze._core cimport Handle, Object
from dnnl_lz.ze._device cimport Device


cdef struct Argument:
    uint32_t index
    size_t size
    const void *value  # NULL for a null pointer and for local memory
    # Holds values of up to 8 bytes: a loader reads that many, whatever the size.
    uint64_t storage


cdef enum ParameterKind:
    POINTER
    LOCAL
    INTEGER
    REAL
    BYTES
    UNSUPPORTED


cdef struct ParameterType:
    ParameterKind kind
    size_t size
    size_t alignment
    PyObject *pointee  # an interned name that the kernel holds, or None


@cython.final
cdef class Module(Object):
    cdef public object _launcher  # what calling its kernels does, if an engine made it
    cdef readonly Device device
    """The device that it was built for."""
    cdef readonly object interface
    """Its kernels and specialization constants, as an Interface."""
    cdef readonly str build_log
    """What the driver's compiler said; empty if the driver `wraps_handles`."""


@cython.final
cdef class Kernel(Object):
    cdef Device device
    cdef object launcher
    cdef list pointees
    cdef ParameterType *types
    cdef Py_ssize_t arity
    cdef uint32_t required_size[3]
    cdef uint32_t local_memory
    cdef Handle last_bytes  # holds the last struct passed, as the next is often the same
    cdef readonly str name
    """Its name in the module."""
    cdef readonly tuple parameters
    """A Parameter for each of its arguments."""
    cdef readonly object properties
    """Its KernelProperties."""

    cdef object label_of(self, label, nbytes, flops)
    cdef bint check_grid(self, const uint32_t *groups, const uint32_t *size) except -1
    cdef int pack(self, tuple values, Argument *arguments, References handles) except -1


cdef inline void set_word(Argument *argument, uint64_t word, size_t size) noexcept:
    argument.storage = word
    argument.size = size
    argument.value = &argument.storage


cdef inline int set_bytes(Argument *argument, bytes data) except -1:
    """Pass `data` by value. It must outlive `argument`."""
    set_word(argument, 0, len(data))
    if argument.size > sizeof(argument.storage):
        argument.value = <char *>data
    else:
        memcpy(&argument.storage, <char *>data, argument.size)
    return 0
