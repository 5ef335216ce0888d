"""The one way by which a command enters a command list."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.stdint cimport uint32_t, uint64_t

from dnnl_lz.ze cimport _api as ze
from dnnl_lz.ze._api cimport lz_api, lz_status
from dnnl_lz.ze._calls cimport References, refer
from dnnl_lz.ze._core cimport NEVER, Handle, Object, check, live, require
from dnnl_lz.ze._event cimport Event
from dnnl_lz.ze._timeline cimport Timeline, hold

cdef Observer observer = None
# Marks an argument in a Journal whose value is its own storage, which moves as the Journal grows.
cdef char IN_STORAGE
# The memory of a dropped Journal waits for the next, as fresh pages would double an append's time.
cdef char *spare_entries = NULL
cdef size_t spare_capacity = 0
cdef size_t MAX_SPARE_CAPACITY = 4 << 20
# Intel's limits reach 10 MiB.
cdef size_t MAX_HOST_COPY = 32 << 20


cdef class Observer:
    """The profiler's view of device commands. This base class lets them all pass."""

    cdef object before_append(self, Recorder commands, const Command *command, label, signal):
        """Told of work for an immediate list. Unless this gives None, `append` gets the result."""
        return None

    cdef int append(
        self, ticket, Recorder commands, const Command *command, void *signal, bytearray waits
    ) except -1:
        """Append `command` to an immediate list, before any Python code runs."""
        return check(issue(commands._handle, command, signal, waits))

    cdef StandIn before_execute(self, queue, Recorder commands, Journal journal):
        """What `queue` is to run in place of `commands`, or None."""
        return None

    cdef int after_execute(self, list stand_ins) except -1:
        """Told that the results of `before_execute` have been submitted."""
        return 0


cdef class StandIn:
    """A native list that does the same work as a CommandList."""


def set_observer(Observer new_observer):
    """Report device commands to `new_observer`, or to nobody if it is None."""
    global observer
    observer = new_observer


cdef Observer get_observer():
    return observer


@cython.final
cdef class Journal:
    """What a regular list holds, from which a StandIn can be recorded at any later time.

    The list's holdings keep alive all that the entries point at.
    """

    def __cinit__(self):
        self.labels, self.waits, self.stand_ins = [], {}, []

    def __dealloc__(self):
        if spare_capacity < self.capacity <= MAX_SPARE_CAPACITY:
            trade_with_spare(self)
        PyMem_Free(self.entries)

    cdef int reserve(self, const Command *command) except -1:
        cdef size_t needed = self.size + entry_size(command)
        cdef void *grown
        if self.entries == NULL:
            trade_with_spare(self)
        if needed > self.capacity:
            grown = PyMem_Realloc(self.entries, 2 * needed)
            if grown == NULL:
                raise MemoryError()
            self.entries, self.capacity = <char *>grown, 2 * needed
        return 0

    cdef int add(self, const Command *command, void *signal, bytearray waits, label) except -1:
        """Copy a command for which there is room."""
        cdef Entry *entry = <Entry *>(self.entries + self.size)
        cdef Argument *arguments = <Argument *>(entry + 1)
        cdef const Argument *given = command.arguments
        cdef Py_ssize_t i, count = argument_count(command)
        entry.command, entry.signal = command[0], signal
        for i in range(count):
            arguments[i] = given[i]
            if given[i].value == &given[i].storage:
                arguments[i].value = &IN_STORAGE
        if waits is not None:
            self.waits[self.size] = waits
        self.labels.append(label)
        self.size += entry_size(command)
        return 0

    cdef Entry *read(self, size_t *offset) noexcept:
        """The entry at `offset`, which moves on to the next. Nothing may be added any more."""
        cdef Entry *entry = <Entry *>(self.entries + offset[0])
        cdef Argument *arguments = <Argument *>(entry + 1)
        cdef Py_ssize_t i
        for i in range(argument_count(&entry.command)):
            if arguments[i].value == &IN_STORAGE:
                arguments[i].value = &arguments[i].storage
        entry.command.arguments = arguments
        offset[0] += entry_size(&entry.command)
        return entry


cdef void trade_with_spare(Journal journal) noexcept:
    global spare_entries, spare_capacity
    journal.entries, spare_entries = spare_entries, journal.entries
    journal.capacity, spare_capacity = spare_capacity, journal.capacity


cdef inline Py_ssize_t argument_count(const Command *command) noexcept:
    return command.argument_count if command.kind == LAUNCH else 0


cdef inline size_t entry_size(const Command *command) noexcept:
    return sizeof(Entry) + argument_count(command) * sizeof(Argument)


cdef class Recorder(Object):
    """The state of a CommandList, and the appending that its methods and primitives share."""

    cdef Handle open_handle(self, str role=None):
        handle = live(self, role)
        if self.closed:
            raise ValueError(f"{role or 'the command list'} is closed; reset() it to record again")
        return handle

    cdef bint is_running(self) noexcept:
        return self.last_run is not None and not self.last_run.done

    cdef int append(self, Command *command, References handles, label, signal, wait) except -1:
        """Append `command`, which uses `handles`, after the events `wait`, which join them."""
        check_open(self)
        cdef Handle own = self._handle
        cdef Py_ssize_t i
        cdef Handle signaled = None
        cdef bytearray waits = None
        cdef Timeline timeline = self.timeline
        cdef Observer watcher = observer
        cdef void *event = NULL
        ticket = None
        for i in range(handles.count):
            if (<Handle>handles.items[i]).earlier_use is not None:
                wait_for_earlier_use(<Handle>handles.items[i])
        if signal is not None:
            signaled = event_handle(own, "signal", signal)
        if wait is not None:
            waits = event_array(own, wait, signaled, handles)

        self.lock.acquire()
        try:
            if watcher is not None and timeline is not None and does_work(command):
                ticket = watcher.before_append(self, command, label, signal)
            if timeline is not None:
                timeline.collect()
            check_open(self)
            # No Python code runs from here to the driver's append, so the GIL guards the
            # kernel's state, and nothing can seal the list between holding and using a handle.
            for i in range(handles.count):
                if (<Handle>handles.items[i]).stamp != self.holdings.stamp:
                    hold(self.holdings, <Handle>handles.items[i])
            if signaled is not None:
                hold(self.holdings, signaled)
                event = signaled.pointer
                (<Event>signal).timed_on = self.device
            self.waits_on_events |= waits is not None
            if timeline is not None:
                timeline.note_command()
                timeline.may_stall |= waits is not None
                if timeline.may_stall and command.kind == COPY and command.has_array:
                    keep_from_host(command)
            if needs_barrier(self, command, waits):
                check(ze.zeCommandListAppendBarrier(own.api, own.pointer, NULL, 0, NULL))
            if ticket is not None:
                watcher.append(ticket, self, command, event, waits)
            elif self.journal is None:
                check(issue(own, command, event, waits))
            else:
                journal = self.journal
                journal.reserve(command)
                check(issue(own, command, event, waits))
                journal.add(command, event, waits, label)
        finally:
            self.lock.release()
        return 0


cdef void keep_from_host(Command *command) noexcept:
    """Turn a small copy into that of a region. Intel's driver would make it on the host, inside the
    call, and wait there without end for events that the caller has yet to signal.
    """
    cdef uint32_t width = <uint32_t>command.nbytes
    if command.nbytes <= MAX_HOST_COPY:
        command.kind = COPY_REGION
        command.target_box = Box(ze.ze_copy_region_t(0, 0, 0, width, 1, 1), width, width)
        command.source_box = command.target_box


cdef int wait_for_earlier_use(Handle memory) except -1:
    cdef Timeline earlier = memory.earlier_use
    earlier.wait(NEVER)
    memory.earlier_use = None
    return 0


cdef Handle event_handle(Handle commands, str role, event):
    require(role, event, Event)
    handle = live(<Event>event, role)
    if handle.context != commands.context:
        raise ValueError(f"{role} belongs to another context")
    return handle


cdef bytearray event_array(Handle commands, events, Handle signaled, References handles):
    """The native handles of an event or a sequence of them, which also go to `handles`."""
    cdef bytearray array = bytearray()
    for event in events if isinstance(events, (list, tuple)) else (events,):
        handle = event_handle(commands, "wait", event)
        if handle is signaled:
            raise ValueError("a command cannot wait for the event that it signals")
        refer(handles, handle)
        array.extend((<char *>&handle.pointer)[:sizeof(void *)])
    return array or None


cdef lz_status set_state(
    const lz_api *api, void *kernel, const uint32_t *size, const Argument *arguments,
    Py_ssize_t count,
) noexcept:
    cdef lz_status status = lz_status(api, ze.ZE_RESULT_SUCCESS, 0)
    cdef Py_ssize_t i
    if size[0]:
        status = ze.zeKernelSetGroupSize(api, kernel, size[0], size[1], size[2])
    for i in range(count):
        if status.result != ze.ZE_RESULT_SUCCESS:
            break
        status = ze.zeKernelSetArgumentValue(
            api, kernel, arguments[i].index, arguments[i].size, arguments[i].value
        )
    return status


cdef int configure(
    Handle kernel, const uint32_t *group_size, const Argument *arguments, Py_ssize_t count
) except -1:
    """Set what stays the same in every launch of a kernel that nobody else has."""
    return check(set_state(kernel.api, kernel.pointer, group_size, arguments, count))


cdef lz_status issue(Handle own, const Command *command, void *signal, bytearray waits) noexcept:
    cdef const lz_api *api = own.api
    cdef void *commands = own.pointer
    cdef uint32_t count = 0
    cdef ze.ze_event_handle_t *events = NULL
    cdef ze.ze_group_count_t groups
    cdef lz_status status
    if waits is not None:
        count = len(waits) // sizeof(void *)
        events = <ze.ze_event_handle_t *><char *>waits

    if command.kind == LAUNCH:
        status = set_state(
            api, command.target, command.group_size, command.arguments, command.argument_count
        )
        if status.result != ze.ZE_RESULT_SUCCESS:
            return status
        groups = ze.ze_group_count_t(command.groups[0], command.groups[1], command.groups[2])
        return ze.zeCommandListAppendLaunchKernel(
            api, commands, command.target, &groups, signal, count, events
        )
    if command.kind == BARRIER:
        return ze.zeCommandListAppendBarrier(api, commands, signal, count, events)
    if command.kind == SIGNAL:
        return ze.zeCommandListAppendSignalEvent(api, commands, signal)
    if command.kind == WAIT:
        return ze.zeCommandListAppendWaitOnEvents(api, commands, count, events)
    if command.kind == RESET:
        return ze.zeCommandListAppendEventReset(api, commands, command.target)
    # Drivers pin or stage host memory here, which takes time.
    with nogil:
        return issue_transfer(api, commands, command, signal, count, events)


cdef lz_status issue_transfer(
    const lz_api *api, void *commands, const Command *command, void *signal, uint32_t count,
    ze.ze_event_handle_t *events,
) noexcept nogil:
    cdef const Box *target = &command.target_box
    cdef const Box *source = &command.source_box
    if command.kind == COPY:
        return ze.zeCommandListAppendMemoryCopy(
            api, commands, command.target, command.source, command.nbytes, signal, count, events
        )
    if command.kind == FILL:
        return ze.zeCommandListAppendMemoryFill(
            api, commands, command.target, command.source, command.pattern_size, command.nbytes,
            signal, count, events,
        )
    if command.kind == TIMESTAMP:
        return ze.zeCommandListAppendWriteGlobalTimestamp(
            api, commands, <uint64_t *>command.target, signal, count, events
        )
    return ze.zeCommandListAppendMemoryCopyRegion(
        api, commands, command.target, &target.region, target.pitch, target.slice_pitch,
        command.source, &source.region, source.pitch, source.slice_pitch, signal, count, events,
    )
