cimport cython
from cpython.object cimport PyObject

from dnnl_lz.torch._script cimport Script


@cython.final
cdef class Setting:
    cdef object read, value
    cdef tuple arguments


cdef class Replay:
    cdef object guard, container
    cdef Script script
    cdef list launches, settings
    cdef bint records, passes, overwrites

    cdef bint fits(self, list tensors) except -1
    cdef object run(self, list given)
    cdef object record(self, function, tuple arguments, list given)
    cdef int keep(self, list launches, list given, result) except -1
    cdef int depend_on(self, Setting new) except -1
    cdef list report(self)


cdef Replay recording()
cdef Replay find(dict table, key, list tensors)
cdef int remember(dict table, key, Replay replay) except -1
cdef object call_among(dict table, key, function, tuple arguments, list tensors)
cdef bint is_followed() except -1
cdef bint has_modes() except -1
cdef bint has_default_device() except -1
cdef object without_default_device(function, tuple arguments)
cdef bint has_strides(tensor) except -1
cdef bint is_tensor(PyObject *value) noexcept
cdef bint is_scalar(value)
