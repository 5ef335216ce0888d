cimport cython

from dnnl_lz.ze._command_list cimport CommandList
from dnnl_lz.ze._core cimport Lock
from dnnl_lz.ze._queue cimport CommandQueue
from dnnl_lz.ze._timeline cimport Timeline


@cython.final
cdef class Stream:
    cdef readonly CommandQueue queue
    cdef CommandList immediate
    cdef Lock lock

    cpdef int check_alive(self) except -1
    cdef CommandList begin_direct(self)
    cdef Timeline direct_timeline(self)
