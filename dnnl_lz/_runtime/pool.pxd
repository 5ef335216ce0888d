cimport cython
from libc.stdint cimport uint64_t

from dnnl_lz._runtime.stream cimport Stream
from dnnl_lz.ze._api cimport ze_memory_type_t
from dnnl_lz.ze._context cimport Context
from dnnl_lz.ze._core cimport Handle
from dnnl_lz.ze._device cimport Device


@cython.final
cdef class MemoryPool:
    cdef Context context
    cdef Device device
    cdef Stream stream
    cdef bint large_buffers
    cdef uint64_t largest_block
    cdef uint64_t byte_limit
    cdef dict idle_blocks  # by memory type and size; the GIL guards this and the counts
    cdef uint64_t in_use, idle, peak, hits, misses

    cdef Handle lease(self, uint64_t nbytes, ze_memory_type_t memory_type)
    cdef void retire(self, Handle lease) noexcept
    cdef Handle new_block(self, uint64_t size, ze_memory_type_t memory_type)
    cdef int drop_idle(self) except -1
