"""The order of an engine's work.

Recorded lists go to a queue; one-shot calls, reads and writes go to an immediate list. A barrier
ahead of every command orders the work within each. Level Zero does not order the two against
each other, so the host waits for one before it gives work to the other.
"""

cimport cython

from dnnl_lz.ze._core cimport NEVER, deadline_after, live
from dnnl_lz.ze._recorder cimport Recorder


@cython.final
cdef class Stream:
    """An engine's queue and immediate list. `with stream:` keeps other threads' work out."""

    def __cinit__(self, context, device):
        self.queue = CommandQueue(context, device)
        self.immediate = CommandList(context, device, in_order=True, immediate=True)
        self.lock = self.immediate.lock

    cpdef int check_alive(self) except -1:
        """Raise if the engine was destroyed, or the process has forked."""
        if self.immediate._handle is None:
            raise ValueError("this Engine was destroyed")
        if self.immediate._handle.api.process.forked:
            live(self.immediate)
        return 0

    cdef Timeline direct_timeline(self):
        self.check_alive()
        return self.immediate.timeline

    cdef CommandList begin_direct(self):
        """The immediate list, once all earlier recorded work has ended. Needs the lock."""
        self.check_alive()
        if self.queue.timeline.busy:
            queued = self.queue.timeline
            queued.wait(NEVER)
        return self.immediate

    def execute(self, commands):
        """Start recorded lists, each after all earlier work."""
        cdef Recorder recorded
        with self:
            for recorded in self.queue.runnable(commands):
                self.direct_timeline().wait(NEVER)
                if not recorded.in_order:
                    self.queue.synchronize()
                self.queue.submit([recorded], None)

    def copy(self, dst, src, label, bint wait=True):
        """Copy between arrays and memory after all earlier work."""
        with self:
            self.begin_direct().append_copy(dst, src, label=label)
            if wait:
                self.direct_timeline().wait(NEVER)

    def fill(self, dst, pattern, bint wait):
        """Fill memory after all earlier work."""
        with self:
            self.begin_direct().append_fill(dst, pattern)
            if wait:
                self.direct_timeline().wait(NEVER)

    def copy_runs(self, dst, src, runs, label):
        """Copy the `runs`, which lie alike in the Buffer `dst` and the bytes `src`, and wait."""
        with self:
            commands = self.begin_direct()
            for offset, width, count, pitch in runs:
                target, source = dst.view(offset), src[offset:]
                if count == 1:
                    commands.append_copy(target, source, width, label=label)
                else:
                    commands.append_copy_region(
                        target, source, (width, count), dst_pitch=pitch, src_pitch=pitch,
                        label=label,
                    )
            self.direct_timeline().wait(NEVER)

    def append_barrier(self, signal=None, wait=None):
        """Signal an event after all earlier work, or make all later work wait for one."""
        with self:
            self.begin_direct().append_barrier(signal=signal, wait=wait)

    def synchronize(self, timeout=None):
        """Wait for all work. Returns False if `timeout` seconds pass first."""
        deadline = deadline_after(timeout)
        direct, queued = self.direct_timeline(), self.queue.timeline
        return queued.wait(deadline) and direct.wait(deadline)

    def destroy(self):
        """Refuse further work. What has been given still runs to its end."""
        self.immediate.destroy()
        self.queue.destroy()

    def __enter__(self):
        self.check_alive()
        self.lock.acquire()

    def __exit__(self, *exception):
        self.lock.release()
