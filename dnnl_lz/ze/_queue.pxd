cimport cython

from dnnl_lz.ze._api cimport ze_command_queue_desc_t
from dnnl_lz.ze._core cimport Object
from dnnl_lz.ze._device cimport Device
from dnnl_lz.ze._timeline cimport Submission, Timeline


@cython.final
cdef class CommandQueue(Object):
    cdef Timeline timeline
    cdef readonly Device device
    """The device that it feeds."""
    cdef readonly object queue_group
    """The QueueGroupProperties of its group."""

    cdef list runnable(self, lists)
    cdef int submit(self, list lists, Fence fence) except -1


@cython.final
cdef class Fence(Object):
    cdef Submission submission


cdef object describe_queue(Device device, ordinal, index, ze_command_queue_desc_t *desc)
