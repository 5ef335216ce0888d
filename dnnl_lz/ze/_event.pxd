cimport cython

from dnnl_lz.ze._core cimport Object
from dnnl_lz.ze._device cimport Device


@cython.final
cdef class EventPool(Object):
    cdef list returned
    cdef size_t issued
    cdef readonly size_t count
    """How many events can exist at once."""
    cdef readonly bint has_timestamps
    """Whether its events record when their commands ran."""


@cython.final
cdef class Event(Object):
    cdef bint has_timestamps
    cdef Device timed_on
    cdef size_t index
