cimport cython

from dnnl_lz.torch._replay cimport Replay


@cython.final
cdef class Tape(Replay):
    cdef object apply
    cdef list nodes, inputs, copies
    cdef dict state, pull_backs
    cdef tuple strides
    cdef Py_ssize_t output_count

    cdef bint hoards(self) except -1
