cimport cython
from libc.stdint cimport uint64_t

from dnnl_lz._runtime.pool cimport MemoryPool
from dnnl_lz.ze._api cimport ze_memory_type_t
from dnnl_lz.ze._context cimport Region


@cython.final
cdef class Memory(Region):
    cdef bint pooled
    cdef object accepted  # the last source descriptor found equal, which the next copy often has
    cdef object pointee  # the last type of a kernel's pointer that it was found to suit
    cdef Py_ssize_t exported_shape[6]
    cdef Py_ssize_t exported_strides[6]
    cdef readonly object desc
    """Its MemoryDesc."""
    cdef readonly object engine
    """The Engine that it belongs to."""


cdef Memory new_memory(engine, MemoryPool pool, desc, uint64_t nbytes, ze_memory_type_t memory_type)
