cimport cython

from dnnl_lz.ze._recorder cimport Recorder


@cython.final
cdef class CommandList(Recorder):
    pass
