"""Command lists, regular and immediate: the checks that each command passes on its way in."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport INT64_MAX, UINT32_MAX, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcpy, memset

from dnnl_lz.ze cimport _api as ze
from dnnl_lz.ze cimport _recorder as recorder
from dnnl_lz.ze._calls cimport MAX_PARAMETERS, References, Shortcut, new_references, refer
from dnnl_lz.ze._context cimport Region, as_region, bytes_of, context_child
from dnnl_lz.ze._core cimport (
    COMMAND_LIST, NEVER, Handle, Lock, check, deadline_after, holder_of, is_live, live, require,
    to_triple, to_unsigned,
)
from dnnl_lz.ze._module cimport Argument, Kernel
from dnnl_lz.ze._queue cimport QueueDesc, describe_queue
from dnnl_lz.ze._recorder cimport (
    Box, Command, CommandKind, Journal, Recorder, check_open, event_handle,
)
from dnnl_lz.ze._timeline cimport Holdings, Submission, timeline_of

import math


cdef enum:
    STACK_ARGUMENTS = 32


@cython.final
@cython.no_gc_clear
cdef class CommandList(Recorder):
    """CommandList(context, device, *, in_order=False, immediate=False, ordinal=None, index=0)

    Commands for a device. A regular list is recorded, closed, and then run by a CommandQueue any
    number of times. An `immediate` one starts each command as it is appended, on queue `index`.

    Commands may overlap unless a barrier or an event lies between them; `in_order` puts a barrier
    ahead of each. `ordinal` picks the queue group, by default the first that runs kernels.

    The list keeps alive all that its commands use. A command's `signal` is an Event that it
    signals when it ends, and `wait` is an Event or a list of them that it waits for first.
    """

    def __cinit__(
        self, context, device, *, in_order=False, immediate=False, ordinal=None, index=0,
        _cuda_stream=None,
    ):
        cdef ze.ze_command_list_desc_t desc
        cdef QueueDesc queue
        cdef Handle handle = context_child(context, device)
        cdef ze.ze_command_list_handle_t *created = <ze.ze_command_list_handle_t *>&handle.pointer
        self.device = device
        self.queue_group = describe_queue(self.device, ordinal, index, _cuda_stream, &queue)
        self.runs_kernels = self.queue_group.compute
        self.in_order = in_order
        self.lock = Lock()
        self.holdings = handle.keep = Holdings()
        if immediate:
            handle.adopt(COMMAND_LIST, ze.zeCommandListCreateImmediate(
                handle.api, handle.context, handle.device, &queue.desc, created
            ))
            self.timeline = timeline_of(handle, self.lock, self.holdings)
        else:
            self.journal = Journal.__new__(Journal)
            memset(&desc, 0, sizeof(desc))
            desc.stype = ze.ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC
            desc.commandQueueGroupOrdinal = queue.desc.ordinal
            handle.adopt(COMMAND_LIST, ze.zeCommandListCreate(
                handle.api, handle.context, handle.device, &desc, created
            ))
        self._handle = handle

    def __dealloc__(self):
        if self.timeline is not None:
            self.timeline.abandon()

    def destroy(self):
        """Give this list up. Work that has been submitted still runs to its end."""
        timeline = self.timeline
        self._handle = self.scratch = self.holdings = self.last_run = self.timeline = None
        self.journal = None
        if timeline is not None:
            timeline.abandon()

    @property
    def immediate(self):
        """Whether commands start as they are appended."""
        return self.timeline is not None

    def append_launch(
        self, kernel, groups, group_size=None, args=(), *, signal=None, wait=None, label=None,
        nbytes=None, flops=None,
    ):
        """Launch `groups` work-groups of `group_size` work-items: one to three integers each.

        `group_size` may be left out if the kernel requires one. `args` are checked against
        `kernel.parameters` and copied now. `label` names the launch in profiles, and they take
        its rates from the `nbytes` that it reads and writes and the `flops` that it does.
        """
        launch(self, kernel, groups, group_size, args, signal, wait, label, nbytes, flops)

    def append_copy(self, dst, src, nbytes=None, *, signal=None, wait=None, label=None):
        """Copy `nbytes` bytes, by default all of `src`, to the start of `dst`.

        Each is a Buffer, a Memory or a C-contiguous array. Arrays are read and written when the
        command runs, not now. A Memory must be dense, and a Memory or an array on the other side
        must have its type, layout and rows.
        """
        cdef Command command
        cdef References handles = new_references()
        cdef Region target = operand(self, "dst", dst, True, handles)
        cdef Region source = operand(self, "src", src, False, handles)
        start(&command, recorder.COPY, target.start)
        command.source = source.start
        command.has_array = target is not dst or source is not src
        command.nbytes = source.size if nbytes is None else to_unsigned(
            "nbytes", nbytes, 0, INT64_MAX
        )
        guard_of(target, source).check_copy(dst, src, command.nbytes)
        if command.nbytes > min(target.size, source.size):
            raise ValueError(
                f"cannot copy {command.nbytes} bytes: dst has {target.size} and src {source.size}"
            )
        check_apart(target.start, command.nbytes, source.start, command.nbytes)
        if command.nbytes == 0:
            command.kind = recorder.BARRIER
        self.append(&command, handles, checked(label), signal, wait)

    def append_copy_region(
        self, dst, src, extent, *, dst_pitch, src_pitch, dst_origin=0, src_origin=0,
        signal=None, wait=None, label=None,
    ):
        """Copy a box of `extent` (bytes, rows, slices) between two pitched arrays.

        Origins are in the same units. A pitch is the bytes from one row to the next, or a pair
        of that and the bytes from one slice to the next. A Memory must be dense, and a Memory or
        an array on the other side must have its type and layout.
        """
        cdef Command command
        cdef uint32_t size[3]
        cdef References handles = new_references()
        cdef Region target = operand(self, "dst", dst, True, handles)
        cdef Region source = operand(self, "src", src, False, handles)
        start(&command, recorder.COPY_REGION, target.start)
        command.source = source.start
        to_triple("extent", extent, 1, 1, size)
        dst_at, dst_span = locate("dst", target, size, dst_origin, dst_pitch, &command.target_box)
        src_at, src_span = locate("src", source, size, src_origin, src_pitch, &command.source_box)
        guard = guard_of(target, source)
        if not guard.is_raw():
            edges = [size[0], dst_at, src_at]
            if size[1] > 1:
                edges += command.target_box.pitch, command.source_box.pitch
            if size[2] > 1:
                edges += command.target_box.slice_pitch, command.source_box.slice_pitch
            guard.check_box(dst, src, math.gcd(*edges))
        check_apart(
            target.start + <size_t>dst_at, dst_span, source.start + <size_t>src_at, src_span
        )
        self.append(&command, handles, checked(label), signal, wait)

    def append_fill(self, dst, pattern=b"\0", *, signal=None, wait=None, label=None):
        """Fill the Buffer or Memory `dst` with `pattern`: bytes, or a NumPy scalar.

        The pattern's size is a power of two that divides the size and the address of `dst`.
        A Memory must be dense, and a scalar must have its type.
        """
        cdef Command command
        cdef References handles = new_references()
        cdef Region target = device_operand(self, dst, handles)
        cdef bytes data = bytes_of("pattern", target.fill_pattern(pattern))
        cdef size_t size = len(data)
        limit = self.queue_group.max_fill_pattern
        if size == 0 or size & (size - 1) or size > limit:
            raise ValueError(f"pattern has {size} bytes; it needs a power of two up to {limit}")
        if (target.size | <uintptr_t>target.start) & (size - 1):
            raise ValueError(
                f"pattern has {size} bytes, which must divide the size and address of dst, "
                f"{extent(target)}"
            )
        refer(handles, holder_of(data))
        start(&command, recorder.FILL if target.size else recorder.BARRIER, target.start)
        command.source, command.pattern_size = <char *>data, size
        command.nbytes = target.size
        self.append(&command, handles, checked(label), signal, wait)

    def append_timestamp(self, dst, *, signal=None, wait=None):
        """Write the device's global clock, a uint64 in ticks, at the start of the Buffer `dst`."""
        cdef Command command
        cdef References handles = new_references()
        cdef Region target = device_operand(self, dst, handles)
        target.check_timestamp()
        if target.size < sizeof(uint64_t) or <uintptr_t>target.start % sizeof(uint64_t):
            raise ValueError(f"dst must have 8 bytes on a multiple of 8; got {extent(target)}")
        start(&command, recorder.TIMESTAMP, target.start)
        self.append(&command, handles, None, signal, wait)

    def append_barrier(self, *, signal=None, wait=None):
        """Make later commands wait for all earlier ones, or with `wait` for those events alone."""
        cdef Command command
        start(&command, recorder.BARRIER, NULL)
        self.append(&command, new_references(), None, signal, wait)

    def append_signal(self, event):
        """Signal `event`. It does not wait for earlier commands unless a barrier precedes it."""
        cdef Command command
        event_handle(self.open_handle(), "event", event)
        start(&command, recorder.SIGNAL, NULL)
        self.append(&command, new_references(), None, event, None)

    def append_wait(self, events):
        """Make later commands wait for an Event, or for each in a list."""
        cdef Command command
        events = tuple(events) if isinstance(events, (list, tuple)) else (events,)
        start(&command, recorder.WAIT, NULL)
        if events:
            self.append(&command, new_references(), None, None, events)

    def append_reset(self, event):
        """Make `event` not signalled."""
        cdef Command command
        cdef References handles = new_references()
        handle = event_handle(self.open_handle(), "event", event)
        refer(handles, handle)
        start(&command, recorder.RESET, handle.pointer)
        self.append(&command, handles, None, None, None)

    def close(self):
        """End recording, so that a queue can run the list. Closing again does nothing."""
        cdef ze.lz_status status
        cdef Handle handle = regular_handle(self, "closed")
        self.lock.acquire()
        try:
            if not self.closed:
                with nogil:
                    status = ze.zeCommandListClose(handle.api, handle.pointer)
                check(status)
                self.closed = True
        finally:
            self.lock.release()

    def reset(self):
        """Wait for the list's last run to end, then empty it for recording again."""
        cdef Submission run
        cdef Handle handle = regular_handle(self, "reset")
        self.lock.acquire()
        try:
            while self.is_running():
                run = self.last_run
                run.wait(NEVER)
                live(self)
            check(ze.zeCommandListReset(handle.api, handle.pointer))
            self.closed = self.waits_on_events = False
            self.journal = Journal.__new__(Journal)
            (<Holdings>handle.keep).take()
            self.scratch = self.last_run = None
        finally:
            self.lock.release()

    def synchronize(self, timeout=None):
        """Wait for an immediate list's commands, or for a regular list's last run.

        Returns False if `timeout` seconds pass first.
        """
        cdef uint64_t deadline = deadline_after(timeout)
        live(self)
        timeline, run = self.timeline, self.last_run
        if timeline is not None:
            return timeline.wait(deadline)
        return run is None or run.wait(deadline)

    def __repr__(self):
        state = "immediate" if self.immediate else "closed" if self.closed else "open"
        order = ", in order" if self.in_order else ""
        return self.describe(f"on {self.device.name!r}, {state}{order}")


cdef object launch_by_shortcut(commands, PyObject **values, Py_ssize_t count, PyObject *names):
    cdef PyObject *bound[MAX_PARAMETERS]
    if not launch_shortcut.bind(values, count, names, bound):
        return launch_shortcut.call_general(commands, values, count, names)
    launch(
        <CommandList>commands, <object>bound[0], <object>bound[1], <object>bound[2],
        <object>bound[3], <object>bound[4], <object>bound[5], <object>bound[6], <object>bound[7],
        <object>bound[8],
    )


cdef Shortcut launch_shortcut = Shortcut(
    ("kernel", "groups"), dict(group_size=None, args=()),
    dict(signal=None, wait=None, label=None, nbytes=None, flops=None),
)
launch_shortcut.install(CommandList, "append_launch", launch_by_shortcut)


cdef int launch(
    CommandList commands, kernel, groups, group_size, args, signal, wait, label, nbytes, flops
) except -1:
    cdef Command command
    cdef Argument on_stack[STACK_ARGUMENTS]
    cdef Argument *arguments = on_stack
    cdef References handles = new_references()
    check_kernel(commands, kernel)
    cdef Kernel launched = <Kernel>kernel
    refer(handles, launched._handle)
    start(&command, recorder.LAUNCH, launched._handle.pointer)
    to_triple("groups", groups, 0, 1, command.groups)
    if group_size is not None:
        to_triple("group_size", group_size, 1, 1, command.group_size)
    elif launched.required_size[0]:
        memcpy(command.group_size, launched.required_size, sizeof(command.group_size))
    else:
        raise TypeError(f"group_size must be given, as {launched.name} requires none")
    if not launched.check_grid(command.groups, command.group_size):
        command.kind = recorder.BARRIER
    if launched.arity > STACK_ARGUMENTS:
        on_heap = bytearray(launched.arity * sizeof(Argument))
        arguments = <Argument *><char *>on_heap
    if type(args) is tuple:
        launched.pack(<tuple>args, arguments, handles)
    elif isinstance(args, (tuple, list)):
        launched.pack(tuple(args), arguments, handles)
    else:
        raise TypeError(f"args must be a tuple or a list; got {type(args).__name__}")
    command.arguments, command.argument_count = arguments, launched.arity
    return commands.append(&command, handles, launched.label_of(label, nbytes, flops), signal, wait)


cdef str extent(Region region):
    return f"{region.size} bytes at {<uintptr_t>region.start:#x}"


cdef inline void start(Command *command, CommandKind kind, void *target) noexcept:
    command.kind = kind
    command.ordered = command.has_array = False
    command.target = target


cdef object checked(label):
    if label is not None:
        require("label", label, str)
    return label


cdef Handle regular_handle(CommandList commands, str verb):
    handle = live(commands)
    if commands.timeline is not None:
        raise ValueError(f"an immediate command list cannot be {verb}")
    return handle


cdef int check_kernel(CommandList commands, kernel) except -1:
    check_open(commands)
    if type(kernel) is not Kernel:
        require("kernel", kernel, Kernel)
    if not is_live(<Kernel>kernel):
        live(<Kernel>kernel, "kernel")
    if (
        (<Kernel>kernel)._handle.context != commands._handle.context
        or (<Kernel>kernel)._handle.device != commands._handle.device
    ):
        raise ValueError("kernel was built for another context or device than the command list")
    if not commands.runs_kernels:
        raise ValueError(f"queue group {commands.queue_group.ordinal} cannot run kernels")
    return 0


cdef Region operand(CommandList commands, str name, value, bint writable, References handles):
    """The bytes of one side of a copy. Their handle goes to `handles`."""
    own = commands.open_handle()
    region = as_region(name, value, writable)
    if region is value and live(region, name).context != own.context:
        raise ValueError(f"{name} belongs to another context")
    if writable and region.readonly:
        raise ValueError(f"{name} is read-only")
    refer(handles, region._handle)
    return region


cdef Region device_operand(CommandList commands, dst, References handles):
    if not isinstance(dst, Region):
        raise TypeError(f"dst must be a Buffer or a Memory; got {type(dst).__name__}")
    return operand(commands, "dst", dst, True, handles)


cdef inline Region guard_of(Region target, Region source):
    """The side of a copy that checks it."""
    return source if target.is_raw() else target


cdef int check_apart(const char *dst, size_t dst_size, const char *src, size_t src_size) except -1:
    if dst < src + src_size and src < dst + dst_size:
        raise ValueError("dst and src overlap")
    return 0


cdef tuple locate(str name, Region region, const uint32_t *size, origin, pitch, Box *box):
    """Describe one side of a region copy in `box`, and return its first byte and its span."""
    cdef uint32_t corner[3]
    cdef uint32_t pitches[3]
    to_triple(f"{name}_origin", origin, 0, 0, corner)
    to_triple(f"{name}_pitch", pitch, 1, 0, pitches)
    row, plane = <object>pitches[0], <object>pitches[1]
    ends = [<object>corner[axis] + size[axis] for axis in range(3)]
    if not plane and ends[2] == 1:
        plane = min(ends[1] * row, UINT32_MAX)
    if pitches[2] or ends[0] > row or ends[1] * row > plane:
        raise ValueError(
            f"{name}_pitch must be (row bytes, slice bytes) that hold a box reaching "
            f"{tuple(ends)}, each below 2**32; got {pitch!r}"
        )
    first = corner[0] + corner[1] * row + corner[2] * plane
    end = ends[0] + (ends[1] - 1) * row + (ends[2] - 1) * plane
    if end > region.size:
        raise ValueError(f"the box ends at byte {end} of {name}, which has {region.size}")
    box.region = ze.ze_copy_region_t(corner[0], corner[1], corner[2], size[0], size[1], size[2])
    box.pitch, box.slice_pitch = row, plane
    return first, end - first
