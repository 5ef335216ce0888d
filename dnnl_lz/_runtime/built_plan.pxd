cimport cython
from libc.stdint cimport uint32_t, uint64_t

from dnnl_lz.ze._calls cimport References
from dnnl_lz.ze._core cimport Handle
from dnnl_lz.ze._recorder cimport Recorder


cdef struct Pointer:
    uint32_t index  # among the kernel's parameters
    Py_ssize_t slot  # among the primitive's memories; the one past them is the scratch
    size_t offset


@cython.final
cdef class Step:
    cdef Handle kernel
    cdef object label
    cdef uint32_t groups[3]
    cdef Pointer *pointers
    cdef Py_ssize_t count


@cython.final
cdef class BuiltPlan:
    cdef object plan
    cdef References steps
    cdef References handles
    cdef uint64_t scratch_bytes, table_bytes, moved_bytes

    cdef int append(
        self, Recorder commands, char **addresses, References handles, layer=*
    ) except -1


cdef BuiltPlan build_plan(engine, origin, dict slots)
