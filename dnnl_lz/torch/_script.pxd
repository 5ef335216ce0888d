cimport cython
from libc.stdint cimport uint64_t


# A tensor whose storage must be long enough, and the elements that it spans.
ctypedef struct Extent:
    Py_ssize_t position
    uint64_t itemsize, elements


@cython.final
cdef class Script:
    cdef object site, guest, stream, index
    cdef list makers, steps, kept
    cdef Extent *extents
    cdef Py_ssize_t extent_count

    cdef bint is_safe(self, list given) except -1
    cdef list run(self, list given, list log)
    cdef int keep_extents(self, list given, positions) except -1


cdef Script script_of(list launches, list given, list kept)
cdef Script mere_check(list given)
cdef list pick(list tensors, list slots)
