cimport cython

from dnnl_lz.ze._recorder cimport Recorder


@cython.final
cdef class CommandList(Recorder):
    pass


cdef int launch(
    CommandList commands, kernel, groups, group_size, args, signal, wait, label, nbytes, flops
) except -1
