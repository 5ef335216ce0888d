from libc.stdint cimport uint32_t

from dnnl_lz.ze._api cimport ze_copy_region_t
from dnnl_lz.ze._core cimport Handle, Lock, Object
from dnnl_lz.ze._device cimport Device
from dnnl_lz.ze._module cimport Argument
from dnnl_lz.ze._timeline cimport Holdings, Submission, Timeline


cdef enum CommandKind:
    LAUNCH
    COPY
    COPY_REGION
    FILL
    BARRIER
    TIMESTAMP
    SIGNAL
    WAIT
    RESET


cdef struct Box:
    ze_copy_region_t region
    uint32_t pitch, slice_pitch


cdef struct Command:
    CommandKind kind
    bint ordered      # after a barrier, even in a list that is not in order
    void *target      # the kernel, the event, or the memory written
    const void *source
    size_t nbytes, pattern_size
    Box target_box, source_box
    uint32_t groups[3]
    uint32_t group_size[3]  # zeros leave the kernel's as it is
    const Argument *arguments
    Py_ssize_t argument_count


cdef class Recorder(Object):
    cdef Lock lock
    cdef Holdings holdings
    cdef Timeline timeline     # of an immediate list
    cdef Submission last_run   # of a regular list
    cdef Handle scratch        # temporary memory that its primitives share
    cdef bint runs_kernels
    cdef bint waits_on_events
    cdef readonly Device device
    """The device that runs its commands."""
    cdef readonly object queue_group
    """The QueueGroupProperties of the queues that can run it."""
    cdef readonly bint in_order
    """Whether a barrier goes ahead of every command."""
    cdef readonly bint closed
    """Whether it has been closed, and not reset since."""

    cdef Handle open_handle(self, str role=*)
    cdef int append(self, Command *command, list handles, label, signal, wait) except -1
    cdef bint is_running(self) noexcept


cdef object get_observer()
cdef Handle event_handle(Handle commands, str role, event)
cdef int configure(
    Handle kernel, const uint32_t *group_size, const Argument *arguments, Py_ssize_t count
) except -1
