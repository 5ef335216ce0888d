cimport cython
from libc.stdint cimport uint32_t

from dnnl_lz.ze._api cimport lz_status, ze_copy_region_t
from dnnl_lz.ze._calls cimport References
from dnnl_lz.ze._core cimport Handle, Lock, Object, is_live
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
    bint has_array    # a COPY of ordinary host memory
    void *target      # the kernel, the event, or the memory written
    const void *source
    size_t nbytes, pattern_size
    Box target_box, source_box
    uint32_t groups[3]
    uint32_t group_size[3]  # zeros leave the kernel's as it is
    const Argument *arguments
    Py_ssize_t argument_count


# A command as a Journal keeps it. Its arguments follow it.
cdef struct Entry:
    Command command
    void *signal


@cython.final
cdef class Journal:
    cdef char *entries
    cdef size_t size, capacity
    cdef list labels  # one for each entry
    cdef dict waits   # by the offset of the entry
    cdef list stand_ins

    cdef int reserve(self, const Command *command) except -1
    cdef int add(self, const Command *command, void *signal, bytearray waits, label) except -1
    cdef Entry *read(self, size_t *offset) noexcept


cdef class StandIn:
    cdef Handle handle


cdef class Observer:
    cdef object before_append(self, Recorder commands, const Command *command, label, signal)
    cdef int append(
        self, ticket, Recorder commands, const Command *command, void *signal, bytearray waits
    ) except -1
    cdef StandIn before_execute(self, queue, Recorder commands, Journal journal)
    cdef int after_execute(self, list stand_ins) except -1


cdef class Recorder(Object):
    cdef Lock lock
    cdef Holdings holdings
    cdef Timeline timeline     # of an immediate list
    cdef Submission last_run   # of a regular list
    cdef Journal journal       # of a regular list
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
    cdef int append(self, Command *command, References handles, label, signal, wait) except -1
    cdef bint is_running(self) noexcept


cdef inline int check_open(Recorder commands) except -1:
    if commands.closed or not is_live(commands):
        commands.open_handle()
    return 0


cdef inline bint does_work(const Command *command) noexcept:
    return command.kind in (LAUNCH, COPY, COPY_REGION, FILL)


cdef inline bint needs_barrier(Recorder commands, const Command *command, bytearray waits) noexcept:
    if command.kind == BARRIER and waits is None:
        return False
    return commands.in_order or command.ordered


cdef Observer get_observer()
cdef lz_status issue(Handle own, const Command *command, void *signal, bytearray waits) noexcept
cdef Handle event_handle(Handle commands, str role, event)
cdef int configure(
    Handle kernel, const uint32_t *group_size, const Argument *arguments, Py_ssize_t count
) except -1
