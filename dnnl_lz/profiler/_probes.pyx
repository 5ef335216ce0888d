"""Timing of single commands by kernel-timestamp events, and the timed twins of recorded lists."""

cimport cython
from libc.math cimport llround
from libc.stdint cimport UINT64_MAX, int64_t, uint32_t, uint64_t
from libc.string cimport memset

from dnnl_lz.profiler._capture cimport this_thread
from dnnl_lz.ze cimport _api as ze
from dnnl_lz.ze._core cimport COMMAND_LIST, check, child_of, live
from dnnl_lz.ze._recorder cimport (
    COPY, FILL, LAUNCH, Entry, does_work, issue, needs_barrier,
)
from dnnl_lz.ze._timeline cimport Holdings, create_event, create_event_pool

from dnnl_lz.profiler._operations import describe_launch, describe_transfer

# How far a time may be off before the clocks count as unrelated: this, and what they may drift.
cdef int64_t SLACK_NS = 1_000_000
cdef double DRIFT = 1e-3
cdef uint32_t MAX_POOL_SIZE = 1024


@cython.final
cdef class Clock:
    """Clock(frequency, bits)

    Turns kernel timestamps, which wrap at `bits` bits, into times on the host's clock.
    """

    def __cinit__(self, double frequency, int bits):
        self.ticks_per_ns = frequency / 1e9
        self.mask = (<uint64_t>1 << bits) - 1 if 0 < bits < 64 else UINT64_MAX

    @cython.cdivision(True)
    cpdef int64_t duration(self, uint64_t start, uint64_t end) noexcept:
        """The nanoseconds from one tick to a later one."""
        return llround(((end - start) & self.mask) / self.ticks_per_ns)

    @cython.cdivision(True)
    cpdef int64_t place(
        self, Anchor anchor, uint64_t start, int64_t duration, int64_t earliest, int64_t latest
    ) noexcept:
        """When the tick `start` was, for a command known to lie between two times of the host.

        The anchor's ticks are the device's global timestamp. Level Zero does not promise that
        kernel timestamps share its origin, so a contradiction moves the origin for good.
        """
        cdef double slack = SLACK_NS + DRIFT * (latest - anchor.ns)
        cdef int64_t floor = llround((earliest - anchor.ns - slack) * self.ticks_per_ns)
        cdef uint64_t past_floor = (start + self.skew - anchor.ticks - floor) & self.mask
        cdef double since_anchor = (floor + <double>past_floor) / self.ticks_per_ns
        if since_anchor + duration <= latest - anchor.ns + slack:
            return max(anchor.ns + llround(since_anchor), earliest)
        self.skew += <uint64_t>llround(slack * self.ticks_per_ns) - past_floor
        return earliest


@cython.final
cdef class Probe:
    """The events that time one command.

    A command signals one event only. If that is the user's, two barriers enclose the command, of
    which the one before it signals `first`.
    """

    cdef int append(
        self, Handle own, const Command *command, void *signal, bytearray waits
    ) except -1:
        if self.first is None:
            return check(issue(own, command, self.last.pointer, waits))
        if waits:
            check(append_barrier(own, NULL, waits))
        check(append_barrier(own, self.first.pointer, None))
        check(issue(own, command, signal, None))
        return check(append_barrier(own, self.last.pointer, None))

    cdef lz_status read(self, uint64_t *start, uint64_t *end) noexcept:
        """Get the command's ticks if it has ended, and make the events ready for another run."""
        cdef ze.ze_kernel_timestamp_result_t found
        cdef const ze.lz_api *api = self.last.api
        memset(&found, 0, sizeof(found))
        # Intel's driver may block when asked for the times of an event that is not signalled.
        cdef lz_status status = ze.zeEventQueryStatus(api, self.last.pointer)
        if status.result == ze.ZE_RESULT_SUCCESS:
            status = ze.zeEventQueryKernelTimestamp(api, self.last.pointer, &found)
        start[0], end[0] = found.global_.kernelStart, found.global_.kernelEnd
        if self.first is not None and status.result == ze.ZE_RESULT_SUCCESS:
            status = ze.zeEventQueryKernelTimestamp(api, self.first.pointer, &found)
            start[0] = found.global_.kernelEnd
            if status.result == ze.ZE_RESULT_SUCCESS:
                status = ze.zeEventHostReset(api, self.first.pointer)
        if status.result == ze.ZE_RESULT_SUCCESS:
            status = ze.zeEventHostReset(api, self.last.pointer)
        return status


cdef lz_status append_barrier(Handle own, void *signal, bytearray waits) noexcept:
    cdef uint32_t count = len(waits) // sizeof(void *) if waits else 0
    cdef ze.ze_event_handle_t *events = <ze.ze_event_handle_t *><char *>waits if count else NULL
    this_thread().muted += 1
    cdef lz_status status = ze.zeCommandListAppendBarrier(
        own.api, own.pointer, signal, count, events
    )
    this_thread().muted -= 1
    return status


@cython.final
cdef class EventSupply:
    """Timestamp events of one context that are not signalled, from ever larger pools."""

    def __cinit__(self, Handle context):
        self.context = context
        self.spares = []

    cdef Handle take(self):
        cdef uint32_t size
        if self.spares:
            return self.spares.pop()
        if self.used == self.pool_size:
            size = min(max(2 * self.pool_size, 16), MAX_POOL_SIZE)
            self.pool = create_event_pool(self.context, size, True)
            self.pool_size, self.used = size, 0
        self.used += 1
        return create_event(self.pool, self.used - 1)

    cdef Probe probe(self, operation, bint is_ordered, bint has_signal):
        cdef Probe probe = Probe.__new__(Probe)
        probe.operation, probe.is_ordered = operation, is_ordered or has_signal
        probe.first = self.take() if has_signal else None
        probe.last = self.take()
        return probe


cdef object operation_of(const Command *command, label):
    """The Operation of a kernel, a copy or a fill."""
    cdef const uint32_t *groups = &command.groups[0]
    cdef const uint32_t *size = &command.group_size[0]
    if command.kind == LAUNCH:
        if not size[0]:
            return describe_launch(label, None, None)
        return describe_launch(
            label, (groups[0], groups[1], groups[2]), (size[0], size[1], size[2])
        )
    if command.kind == FILL:
        return describe_transfer("fill", label, command.nbytes)
    if command.kind == COPY:
        return describe_transfer("copy", label, 2 * command.nbytes)
    cdef const ze.ze_copy_region_t *box = &command.target_box.region
    return describe_transfer("copy", label, 2 * <uint64_t>box.width * box.height * box.depth)


@cython.final
cdef class Twin(StandIn):
    """A copy of a recorded list in which each kernel, copy and fill has a Probe.

    The user's own list stays as it is, so that it costs nothing once profiling has ended.
    """


cdef Twin record_twin(Recorder commands, Journal journal):
    cdef Entry *entry
    cdef Probe probe
    cdef size_t offset = 0
    cdef Twin twin = Twin.__new__(Twin)
    cdef Handle original = live(commands, "commands")
    cdef Handle own = create_list(original.parent, original.device, commands.queue_group.ordinal)
    cdef EventSupply events = EventSupply(original.parent)
    twin.handle, twin.probes = own, []
    own.keep = list((<Holdings>original.keep).handles), twin.probes
    if commands.journal is not journal:
        raise ValueError("commands was reset or destroyed while it was being submitted")

    for label in journal.labels:
        waits = journal.waits.get(offset)
        entry = journal.read(&offset)
        is_ordered = needs_barrier(commands, &entry.command, waits)
        if is_ordered:
            check(append_barrier(own, NULL, None))
        if does_work(&entry.command):
            operation = operation_of(&entry.command, label)
            probe = events.probe(operation, is_ordered, entry.signal != NULL)
            twin.probes.append(probe)
            probe.append(own, &entry.command, entry.signal, waits)
        else:
            check(issue(own, &entry.command, entry.signal, waits))
    check(ze.zeCommandListClose(own.api, own.pointer))
    return twin


cdef Handle create_list(Handle context, void *device, uint32_t ordinal):
    cdef ze.ze_command_list_desc_t desc
    cdef Handle handle = child_of(context)
    handle.device = device
    memset(&desc, 0, sizeof(desc))
    desc.stype = ze.ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC
    desc.commandQueueGroupOrdinal = ordinal
    handle.adopt(COMMAND_LIST, ze.zeCommandListCreate(
        handle.api, handle.context, device, &desc, <ze.ze_command_list_handle_t *>&handle.pointer
    ))
    return handle
