cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t


# A tensor whose storage must be long enough, and the elements that it spans.
ctypedef struct Extent:
    Py_ssize_t position
    uint64_t itemsize, elements


@cython.final
cdef class Setting:
    cdef object read, value
    cdef tuple arguments


@cython.final
cdef class Replay:
    cdef object guard, site, primitive, guest, stream, index
    cdef list launches, settings, slots, results
    cdef Extent *extents
    cdef Py_ssize_t extent_count
    cdef bint records, passes, gives_list, overwrites

    cdef bint fits(self, list tensors) except -1
    cdef bint is_safe(self, list given) except -1
    cdef object run(self, list given)
    cdef object record(self, function, tuple arguments, list given)
    cdef int keep_launch(self, tuple launch, list given, result) except -1
    cdef int keep_extents(self, list given, positions) except -1
    cdef int depend_on(self, Setting new) except -1
    cdef int report(self, list launches) except -1


cdef bint may_replay() except -1
cdef bint has_default_device() except -1
cdef object without_default_device(function, tuple arguments)
cdef bint is_tensor(PyObject *value) noexcept
cdef bint is_scalar(value)
