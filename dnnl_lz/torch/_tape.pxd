cimport cython

from dnnl_lz.torch._replay cimport Replay


@cython.final
cdef class Tape(Replay):
    cdef object apply
    cdef list nodes, inputs
    cdef dict state, pull_backs
    cdef tuple strides
    cdef Py_ssize_t output_count

    cdef object run_with(self, list given, list copies)
