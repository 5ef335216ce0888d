cimport cython

from dnnl_lz.ze._api cimport ze_command_queue_desc_t
from dnnl_lz.ze._core cimport Object
from dnnl_lz.ze._device cimport Device
from dnnl_lz.ze._timeline cimport Submission, Timeline


cdef extern from "portable_driver.h":
    enum:
        DNNL_LZ_STRUCTURE_TYPE_CUDA_STREAM_DESC
    ctypedef struct dnnl_lz_cuda_stream_desc_t:
        int stype
        const void *pNext
        void *stream

cdef struct QueueDesc:
    ze_command_queue_desc_t desc
    dnnl_lz_cuda_stream_desc_t lent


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


cdef object describe_queue(Device device, ordinal, index, cuda_stream, QueueDesc *queue)
