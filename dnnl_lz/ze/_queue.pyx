"""Command queues and fences."""

cimport cython
from libc.stdint cimport UINT64_MAX, uint32_t, uint64_t, uintptr_t
from libc.string cimport memset

from dnnl_lz.ze cimport _api as ze
from dnnl_lz.ze._context cimport context_child
from dnnl_lz.ze._core cimport (
    NEVER, QUEUE, Handle, Object, check, deadline_after, live, require, to_unsigned,
)
from dnnl_lz.ze._recorder cimport Observer, Recorder, StandIn, get_observer
from dnnl_lz.ze._timeline cimport create_fence, timeline_of


cdef object describe_queue(Device device, ordinal, index, cuda_stream, QueueDesc *queue):
    """Fill in `queue` for queue `index` of the group `ordinal`, and return that group."""
    cdef ze.ze_command_queue_desc_t *desc = &queue.desc
    group = device.queue_group(ordinal)
    memset(desc, 0, sizeof(desc[0]))
    desc.stype = ze.ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC
    desc.ordinal = group.ordinal
    desc.index = <uint32_t>to_unsigned("index", index, 0, group.queues - 1)
    desc.mode = ze.ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS
    if cuda_stream is not None:
        queue.lent.stype, queue.lent.pNext = DNNL_LZ_STRUCTURE_TYPE_CUDA_STREAM_DESC, NULL
        queue.lent.stream = <void *><uintptr_t>to_unsigned("stream", cuda_stream, 0, UINT64_MAX)
        desc.pNext = &queue.lent
    return group


@cython.final
@cython.no_gc_clear
cdef class CommandQueue(Object):
    """CommandQueue(context, device, *, ordinal=None, index=0)

    Runs closed command lists on queue `index` of the queue group `ordinal`, which is by default
    the first that runs kernels.
    """

    def __cinit__(self, context, device, *, ordinal=None, index=0, _cuda_stream=None):
        cdef QueueDesc queue
        cdef Handle handle = context_child(context, device)
        self.device = device
        self.queue_group = describe_queue(self.device, ordinal, index, _cuda_stream, &queue)
        handle.adopt(QUEUE, ze.zeCommandQueueCreate(
            handle.api, handle.context, handle.device, &queue.desc,
            <ze.ze_command_queue_handle_t *>&handle.pointer,
        ))
        self.timeline = timeline_of(handle, None, None)
        self._handle = handle

    def __dealloc__(self):
        if self.timeline is not None:
            self.timeline.abandon()

    def destroy(self):
        """Give this queue up. Work that has been submitted still runs to its end."""
        timeline = self.timeline
        self._handle = self.timeline = None
        if timeline is not None:
            timeline.abandon()

    def execute(self, commands, *, fence=None):
        """Start a closed CommandList, or a list of them, and return without waiting for it.

        Level Zero does not allow a list to run twice at once, so this first waits for any earlier
        run of the same list. Lists may overlap unless they begin with a barrier, as `in_order`
        ones do. `fence` is reset, and signalled when all have ended.
        """
        lists = self.runnable(commands)
        if fence is not None:
            require("fence", fence, Fence)
            if live(<Fence>fence, "fence").parent is not self._handle:
                raise ValueError("fence belongs to another queue")
        self.submit(lists, fence)

    def synchronize(self, timeout=None):
        """Wait for all that was submitted. Returns False if `timeout` seconds pass first."""
        cdef uint64_t deadline = deadline_after(timeout)
        live(self)
        timeline = self.timeline
        return timeline.wait(deadline)

    cdef list runnable(self, commands):
        """`commands` as a list of command lists, each checked against this queue."""
        cdef Recorder recorded
        cdef list lists = list(commands) if isinstance(commands, (list, tuple)) else [commands]
        own = live(self)
        for item in lists:
            if not isinstance(item, Recorder):
                raise TypeError(f"commands must be a CommandList; got {type(item).__name__}")
            recorded = item
            handle = live(recorded, "commands")
            if handle.context != own.context or handle.device != own.device:
                raise ValueError("commands was recorded for another engine, context or device")
            if recorded.timeline is not None:
                raise ValueError("commands is an immediate list, which runs by itself")
            if recorded.queue_group is not self.queue_group:
                raise ValueError(
                    f"commands is for queue group {recorded.queue_group.ordinal}, "
                    f"but the queue is in group {self.queue_group.ordinal}"
                )
            if not recorded.closed:
                raise ValueError("commands is still open; close() it first")
        if len(lists) != 1 and not 0 < len(set(lists)) == len(lists):
            raise ValueError("commands must hold at least one command list, and none twice")
        return lists

    cdef int submit(self, list lists, Fence fence) except -1:
        cdef Recorder recorded
        cdef Submission submission
        cdef Py_ssize_t index
        cdef Observer observer = get_observer()
        cdef list journals = None, stand_ins = None
        cdef Handle own = live(self)
        cdef Timeline timeline = self.timeline
        cdef bytearray storage = bytearray(len(lists) * sizeof(void *))
        cdef ze.ze_command_list_handle_t *native = <ze.ze_command_list_handle_t *><char *>storage
        handles = [live(recorded, "commands") for recorded in lists]
        wait_for_earlier_runs(lists, fence)
        if observer is not None:
            journals = [recorded.journal if recorded.closed else None for recorded in lists]
            stand_ins = substitute(observer, self, lists, journals, handles)
        timeline.collect()
        if fence is None:
            submission = timeline.prepare()
        else:
            submission = Submission.__new__(Submission)
            submission.signal = live(fence, "fence")
        submission.handles = handles
        wait_for_earlier_runs(lists, fence)

        # No Python code runs from here on, so no other thread can reset or submit the lists.
        for index, recorded in enumerate(lists):
            is_replaced = journals is not None and journals[index] is not recorded.journal
            if not recorded.closed or recorded._handle is None or is_replaced:
                raise ValueError("commands was reset or destroyed while it was being submitted")
            native[index] = (<Handle>handles[index]).pointer
        if fence is not None:
            check(ze.zeFenceReset(own.api, submission.signal.pointer))
            fence.submission = None
        check(ze.zeCommandQueueExecuteCommandLists(
            own.api, own.pointer, len(lists), native, submission.signal.pointer
        ))
        timeline.add(submission)
        for recorded in lists:
            recorded.last_run = submission
            timeline.may_stall |= recorded.waits_on_events
        if fence is not None:
            fence.submission = submission
        if observer is not None:
            observer.after_execute(stand_ins)
        return 0

    def __repr__(self):
        return self.describe(f"on {self.device.name!r}, group {self.queue_group.ordinal}")


cdef list substitute(Observer observer, queue, list lists, list journals, list handles):
    """The observer's stand-ins, whose handles take the places of their lists' in `handles`."""
    cdef StandIn stand_in
    cdef list stand_ins = []
    for index, journal in enumerate(journals):
        if journal is None:
            continue
        stand_in = observer.before_execute(queue, lists[index], journal)
        if stand_in is not None:
            handles.append(handles[index])
            handles[index] = stand_in.handle
            stand_ins.append(stand_in)
    return stand_ins


cdef int wait_for_earlier_runs(list lists, Fence fence) except -1:
    """Return at a moment when none of these is in use."""
    cdef Recorder recorded
    cdef Submission run
    cdef bint waited = True
    while waited:
        runs = [recorded.last_run for recorded in lists]
        if fence is not None:
            runs.append(fence.submission)
        waited = False
        for run in runs:
            if run is not None and not run.done:
                run.wait(NEVER)
                waited = True
    return 0


@cython.final
cdef class Fence(Object):
    """Fence(queue)

    Tells the host when one `queue.execute(..., fence=fence)` has ended.
    """

    def __cinit__(self, queue):
        require("queue", queue, CommandQueue)
        self._handle = create_fence(live(<CommandQueue>queue, "queue"))

    def destroy(self):
        """Give this fence up. Work that has been submitted still runs to its end."""
        self._handle = self.submission = None

    @property
    def is_signaled(self):
        """Whether the submission that it was given to has ended."""
        live(self)
        submission = self.submission
        return submission is not None and submission.wait(0)

    def wait(self, timeout=None):
        """Wait until it is signalled. Returns False if `timeout` seconds pass first."""
        cdef uint64_t deadline = deadline_after(timeout)
        live(self)
        submission = self.submission
        if submission is None:
            raise ValueError("nothing will signal this Fence; pass it to execute() first")
        return submission.wait(deadline)

    def reset(self):
        """Make it not signalled. Its submission must have ended."""
        handle = live(self)
        if self.submission is not None and not self.is_signaled:
            raise ValueError("this Fence is in use; wait() for it first")
        check(ze.zeFenceReset(handle.api, handle.pointer))
        self.submission = None

    def __repr__(self):
        return self.describe("not submitted" if self.submission is None else "submitted")
