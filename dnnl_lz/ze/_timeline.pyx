"""Unfinished work, and the handles that it needs.

Each queue and each immediate list has a Timeline of Submissions. A Submission holds its handles
until the host has seen its fence or event signalled, and a busy Timeline is held by this module.
So dropping an object never frees what the device still uses, and never has to wait.
"""

cimport cython
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memset

from dnnl_lz.ze cimport _api as ze
from dnnl_lz.ze._core cimport (
    EVENT, EVENT_POOL, FENCE, NEVER, QUEUE, Handle, Lock, check, child_of, deadline_after, query,
    wait_until, waited,
)

import atexit

from dnnl_lz.ze.errors import ZeError

# An immediate list that nobody waits for is sealed whenever it holds this many more handles.
cdef Py_ssize_t SEAL_INTERVAL = 64
# How long exit waits for work that waits on events, since nobody may be left to signal them.
_STALL_SECONDS = 1

cdef set busy_timelines = set()
cdef uint64_t last_stamp = 0


@cython.final
@cython.no_gc
cdef class Holdings:
    """The handles that commands refer to. A stamp on each handle keeps repeats out cheaply."""

    def __cinit__(self):
        self.take()

    cdef list take(self):
        """Hand over what is held, and start again."""
        global last_stamp
        fresh = []
        handles, self.handles = self.handles, fresh
        last_stamp += 1
        self.stamp = last_stamp
        return handles


@cython.final
@cython.no_gc
cdef class Submission:
    """Work that has ended once `signal`, a fence or an event, is signalled."""

    cdef bint wait(self, uint64_t deadline) except -1:
        if self.done:
            return waited()
        self.waiters += 1
        try:
            if wait_until(self.signal, deadline):
                self.done = True
        finally:
            self.waiters -= 1
            if self.done:
                self.finish()
        return self.done

    cdef int finish(self) except -1:
        self.done = True
        # The signal is reset on reuse, which must not happen under a thread that still waits.
        if self.waiters == 0:
            if self.spares is not None:
                self.spares.append(self.signal)
            self.spares = None
            self.signal = None
        self.handles = None
        return 0


@cython.final
@cython.no_gc
cdef class Timeline:
    """The unfinished work of a queue or of an immediate list.

    Commands on an immediate list are `unsealed` until a barrier that signals an event follows.
    """

    cdef Submission prepare(self):
        """A Submission with a fence or event that is not signalled."""
        cdef Submission submission = Submission.__new__(Submission)
        cdef Handle signal
        if self.spares:
            signal = self.spares.pop()
            if signal.kind == FENCE:
                check(ze.zeFenceReset(signal.api, signal.pointer))
            else:
                check(ze.zeEventHostReset(signal.api, signal.pointer))
        elif self.owner.kind == QUEUE:
            signal = create_fence(self.owner)
        else:
            signal = create_event(create_event_pool(self.owner.parent, 1, False), 0)
        submission.signal = signal
        submission.spares = self.spares
        return submission

    cdef int add(self, Submission submission) except -1:
        self.pending.append(submission)
        return mark_busy(self)

    cdef int note_command(self) except -1:
        """Note that a command is about to go to the immediate list. Needs its lock."""
        self.has_unsealed = True
        return mark_busy(self)

    cdef bint seal(self, uint64_t deadline) except -1:
        """Turn the unsealed commands into a Submission; False if the list stays locked."""
        cdef Submission submission
        if not self.has_unsealed:
            return True
        if not self.lock.acquire_by(deadline):
            return False
        try:
            submission = self.prepare()
            check(ze.zeCommandListAppendBarrier(
                self.owner.api, self.owner.pointer, submission.signal.pointer, 0, NULL
            ))
            submission.handles = self.unsealed.take()
            self.add(submission)
            self.has_unsealed = False
        finally:
            self.lock.release()
        return True

    cdef bint wait(self, uint64_t deadline) except -1:
        """Whether all work given so far ends by `deadline`."""
        cdef Submission submission
        if not self.busy:
            return waited()
        if not self.seal(deadline):
            return False
        for submission in list(self.pending):
            if not submission.wait(deadline):
                return False
        self.collect()
        return True

    cdef int collect(self, bint seal_all=False) except -1:
        """Let go of finished work, without waiting. Errors are left for the next wait."""
        cdef Submission first
        cdef ze.ze_result_t result
        cdef bint lost = False
        if self.has_unsealed and (seal_all or len(self.unsealed.handles) >= SEAL_INTERVAL):
            try:
                self.seal(0)
            except ZeError:
                lost = self.abandoned and is_lost(self.owner)
        while self.pending:
            first = self.pending[0]
            result = ze.ZE_RESULT_SUCCESS if first.done else query(first.signal).result
            if result != ze.ZE_RESULT_SUCCESS:
                if not (self.abandoned and result == ze.ZE_RESULT_ERROR_DEVICE_LOST):
                    break
            # Freeing lets other threads run, so the list is put right first.
            del self.pending[0]
            first.finish()
            first = None
        if self.busy and not self.pending and (lost or not self.has_unsealed):
            self.busy = self.may_stall = False
            busy_timelines.discard(self)
        return 0

    cdef int abandon(self) except -1:
        """Note that nobody can wait any more, so that only `collect` will end the work."""
        self.abandoned = True
        return 0 if self.owner.api.process.forked else self.collect(True)


cdef bint is_lost(Handle handle) noexcept:
    cdef ze.lz_status status = ze.zeContextGetStatus(handle.api, handle.context)
    return status.result == ze.ZE_RESULT_ERROR_DEVICE_LOST


cdef inline int mark_busy(Timeline timeline) except -1:
    if not timeline.busy:
        busy_timelines.add(timeline)
        timeline.busy = True
    return 0


cdef Timeline timeline_of(Handle owner, Lock lock, Holdings unsealed):
    """The Timeline of a queue, or of an immediate list with its lock and holdings."""
    cdef Timeline timeline = Timeline.__new__(Timeline)
    timeline.owner = owner
    timeline.lock = lock
    timeline.unsealed = unsealed
    timeline.pending = []
    timeline.spares = []
    collect_finished()
    return timeline


cdef int collect_finished() except -1:
    """Let go of finished work everywhere, also that of dropped queues and lists."""
    cdef Timeline timeline
    for timeline in list(busy_timelines):
        timeline.collect(True)
    return 0


@atexit.register
def finish_all():
    """Wait for all work, so that no kernel runs while the process is torn down."""
    cdef Timeline timeline
    stall_deadline = deadline_after(_STALL_SECONDS)
    for timeline in list(busy_timelines):
        if timeline.owner.api.process.forked:
            return
        try:
            timeline.wait(stall_deadline if timeline.may_stall else NEVER)
        except ZeError:
            timeline.abandon()


cdef Handle create_event_pool(Handle context, uint32_t count, bint timestamps):
    cdef ze.ze_event_pool_desc_t desc
    cdef Handle pool = child_of(context)
    memset(&desc, 0, sizeof(desc))
    desc.stype = ze.ZE_STRUCTURE_TYPE_EVENT_POOL_DESC
    desc.flags = ze.ZE_EVENT_POOL_FLAG_HOST_VISIBLE
    if timestamps:
        desc.flags |= ze.ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP
    desc.count = count
    pool.adopt(EVENT_POOL, ze.zeEventPoolCreate(
        pool.api, pool.context, &desc, 0, NULL, <ze.ze_event_pool_handle_t *>&pool.pointer
    ))
    return pool


cdef Handle create_event(Handle pool, uint32_t index):
    cdef ze.ze_event_desc_t desc
    cdef Handle event = child_of(pool)
    memset(&desc, 0, sizeof(desc))
    desc.stype = ze.ZE_STRUCTURE_TYPE_EVENT_DESC
    desc.index = index
    desc.signal = desc.wait = ze.ZE_EVENT_SCOPE_FLAG_HOST
    event.adopt(EVENT, ze.zeEventCreate(
        event.api, pool.pointer, &desc, <ze.ze_event_handle_t *>&event.pointer
    ))
    return event


cdef Handle create_fence(Handle queue):
    cdef ze.ze_fence_desc_t desc
    cdef Handle fence = child_of(queue)
    memset(&desc, 0, sizeof(desc))
    desc.stype = ze.ZE_STRUCTURE_TYPE_FENCE_DESC
    fence.adopt(FENCE, ze.zeFenceCreate(
        fence.api, queue.pointer, &desc, <ze.ze_fence_handle_t *>&fence.pointer
    ))
    return fence
