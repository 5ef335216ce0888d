"""The Observer that gives commands their probes, and hands their times to the open captures.

Times are read just after later work has been submitted, so that the device never waits for that.
For a capture that is to outlast a crash, they are also read after each wait.
"""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t, uint64_t

from dnnl_lz.profiler._capture cimport Capture, Row, ThreadState, open_captures, this_thread
from dnnl_lz.profiler._probes cimport (
    Anchor, Clock, EventSupply, Probe, Twin, operation_of, record_twin,
)
from dnnl_lz.ze cimport _api as ze
from dnnl_lz.ze._core cimport NEVER, Handle, deadline_after
from dnnl_lz.ze._queue cimport CommandQueue
from dnnl_lz.ze._recorder cimport Command, Entry, Journal, Observer, Recorder, StandIn, does_work
from dnnl_lz.ze._timeline cimport Timeline, hold

import itertools
import weakref
from collections import deque

from dnnl_lz.profiler._capture import add_span, any_in_files, any_open
from dnnl_lz.profiler._operations import Queue
from dnnl_lz.ze._core import set_wait_hook
from dnnl_lz.ze._recorder import set_observer
from dnnl_lz.ze.errors import ZeError

cdef int64_t ANCHOR_LIFETIME_NS = 100_000_000
cdef int ANCHOR_ATTEMPTS = 3
# An immediate list's times are read in batches of this many.
cdef Py_ssize_t BATCH = 16
# Reading that takes longer gets a span, so that no finding blames the program for it.
cdef int64_t NOTABLE_NS = 50_000
# One twin of a list runs while the times of the other are read.
cdef Py_ssize_t TWINS = 2
# How long to wait for work that waits on events, since nobody may be going to signal them.
_STALL_SECONDS = 1

_serial_numbers = itertools.count()


@cython.final
cdef class Track:
    """The probes of one queue or immediate list whose times have not been read, in order."""

    cdef object queue
    cdef object pending
    cdef Timeline timeline
    cdef EventSupply events  # of an immediate list
    cdef Clock clock
    cdef Anchor anchor
    cdef int64_t busy_until

    def __cinit__(self, Timeline timeline, device, bint immediate):
        properties = device.properties
        self.queue = Queue(next(_serial_numbers), immediate, device)
        self.pending = deque()
        self.timeline = timeline
        self.events = EventSupply(timeline.owner.parent) if immediate else None
        self.clock = Clock(properties.timer_frequency, properties.kernel_timestamp_bits)

    cdef void renew_anchor(self) noexcept:
        """Read both clocks, by the quickest of a few calls. A failure is for Clock to notice."""
        cdef Handle owner = self.timeline.owner
        cdef uint64_t host = 0, ticks = 0
        cdef int64_t before, after, quickest = INT64_MAX
        if <int64_t>ze.lz_now_ns() - self.anchor.ns < ANCHOR_LIFETIME_NS:
            return
        this_thread().muted += 1
        for _ in range(ANCHOR_ATTEMPTS):
            before = ze.lz_now_ns()
            ze.zeDeviceGetGlobalTimestamps(owner.api, owner.device, &host, &ticks)
            after = ze.lz_now_ns()
            if after - before < quickest:
                quickest = after - before
                self.anchor = Anchor(before + (quickest >> 1), ticks)
        this_thread().muted -= 1

    cdef int add(self, Probe probe) except -1:
        """Await a probe that this thread's last driver call has submitted."""
        cdef ThreadState *thread = this_thread()
        probe.anchor, probe.thread = self.anchor, thread.id
        probe.submitted_ns = max(thread.last_call_ns, probe.submitted_ns)
        expect(probe.captures, 1)
        self.pending.append(probe)
        return 0

    cdef int collect(self) except -1:
        """Hand on the times of the commands that have ended, without waiting."""
        cdef Probe probe
        cdef uint64_t start = 0, end = 0
        cdef ze.ze_result_t result
        while self.pending:
            probe = self.pending[0]
            this_thread().muted += 1
            result = probe.read(&start, &end).result
            this_thread().muted -= 1
            if result == ze.ZE_RESULT_NOT_READY:
                break
            self.pending.popleft()
            # After an error its events are in an unknown state, so the probe stays marked as used.
            if result == ze.ZE_RESULT_SUCCESS:
                self.deliver(probe, start, end)
        return 0

    cdef int deliver(self, Probe probe, uint64_t start, uint64_t end) except -1:
        cdef Capture capture
        cdef int64_t earliest = max(probe.submitted_ns, self.busy_until if probe.is_ordered else 0)
        cdef Row row = Row(0, self.clock.duration(start, end), probe.submitted_ns, 0, 0, 0, 0)
        row.start_ns = self.clock.place(probe.anchor, start, row.extent, earliest, ze.lz_now_ns())
        row.thread = probe.thread
        self.busy_until = max(self.busy_until, row.start_ns + row.extent)
        captures, probe.captures = probe.captures, None
        if self.events is not None:
            self.events.spares.append(probe.last)
            if probe.first is not None:
                self.events.spares.append(probe.first)
        for capture in captures:
            if capture.is_open:
                capture.state.awaited -= 1
                capture.add(&capture.state.commands, row, probe.operation, self.queue)
        return 0

    cdef int finish(self, uint64_t stall_deadline) except -1:
        """Wait for the commands submitted so far, and hand on their times."""
        cdef bint may_stall = self.timeline.may_stall
        # Other threads may read and reset a probe at any time, so the timeline is what to wait on.
        this_thread().muted += 1
        try:
            self.timeline.wait(stall_deadline if may_stall else NEVER)
        except ZeError:
            pass
        finally:
            this_thread().muted -= 1
        return self.collect()


cdef int expect(tuple captures, Py_ssize_t count) except -1:
    cdef Capture capture
    for capture in captures:
        capture.state.awaited += count
    return 0


cdef tuple captures_of(Handle owner):
    cdef Capture capture
    cdef tuple captures = open_captures()
    for capture in captures:
        if not capture.covers(owner):
            return tuple([capture for capture in captures if capture.covers(owner)])
    return captures


@cython.final
cdef class Tracer(Observer):
    cdef object tracks     # by the queue or immediate list, for as long as that lives
    cdef set busy          # the tracks with pending probes
    cdef object twinned    # the lists that have twins
    cdef object announce   # is told each Operation before it is submitted

    def __cinit__(self):
        self.forget()

    cdef int forget(self) except -1:
        cdef Recorder commands
        twinned = list(self.twinned or ())
        self.tracks, self.busy = weakref.WeakKeyDictionary(), set()
        self.twinned = weakref.WeakSet()
        for commands in twinned:
            if commands.journal is not None:
                commands.journal.stand_ins = []
        return 0

    cdef Track track_of(self, owner, Timeline timeline):
        cdef Track track = self.tracks.get(owner)
        if track is None:
            # Nothing else would let go of the tracks of queues that are no longer used.
            self.collect()
            track = Track(timeline, owner.device, isinstance(owner, Recorder))
            track = self.tracks.setdefault(owner, track)
        track.renew_anchor()
        return track

    cdef int collect(self) except -1:
        cdef Track track
        for track in list(self.busy):
            track.collect()
            if not track.pending:
                self.busy.discard(track)
        return 0

    cdef object before_append(self, Recorder commands, const Command *command, label, signal):
        cdef Probe probe
        cdef Timeline timeline = commands.timeline
        if this_thread().muted or timeline is None:
            return None
        operation = operation_of(command, label)
        if self.announce is not None:
            self.announce(operation, False)
        captures = captures_of(timeline.owner)
        if not captures:
            return None
        track = self.track_of(commands, timeline)
        this_thread().muted += 1
        try:
            is_ordered = commands.in_order or command.ordered
            probe = track.events.probe(operation, is_ordered, signal is not None)
        except ZeError:
            expect(captures, 1)
            return None
        finally:
            this_thread().muted -= 1
        probe.captures, probe.submitted_ns = captures, ze.lz_now_ns()
        return track, probe

    cdef int append(
        self, ticket, Recorder commands, const Command *command, void *signal, bytearray waits
    ) except -1:
        cdef Track track = ticket[0]
        cdef Probe probe = ticket[1]
        cdef Handle own = commands._handle
        hold(commands.holdings, probe.last)
        if probe.first is not None:
            hold(commands.holdings, probe.first)
        probe.append(own, command, signal, waits)
        track.add(probe)
        self.busy.add(track)
        if len(track.pending) % BATCH == 0:
            track.collect()
        return 0

    cdef StandIn before_execute(self, queue, Recorder commands, Journal journal):
        cdef Probe probe
        cdef Timeline timeline = (<CommandQueue>queue).timeline
        if this_thread().muted or timeline is None:
            return None
        if self.announce is not None:
            for operation in operations_in(journal):
                self.announce(operation, True)
        captures = captures_of(timeline.owner)
        if not captures:
            return None
        track = self.track_of(queue, timeline)
        try:
            twin = self.idle_twin(commands, journal)
        except ZeError:
            expect(captures, len(operations_in(journal)))
            return None
        cdef int64_t now = ze.lz_now_ns()
        twin.track = track
        for probe in twin.probes:
            probe.captures, probe.submitted_ns = captures, now
        return twin

    cdef Twin idle_twin(self, Recorder commands, Journal journal):
        cdef Twin twin = first_idle(journal.stand_ins)
        if twin is None and len(journal.stand_ins) >= TWINS:
            self.collect()
            twin = first_idle(journal.stand_ins)
        if twin is not None:
            return twin
        started = ze.lz_now_ns()
        this_thread().muted += 1
        try:
            twin = record_twin(commands, journal)
        finally:
            this_thread().muted -= 1
        add_span(("profiler", "record a timed twin"), started)
        self.twinned.add(commands)
        journal.stand_ins = [*journal.stand_ins, twin][-TWINS:]
        return twin

    cdef int after_execute(self, list stand_ins) except -1:
        cdef Twin twin
        cdef Track track = None
        for twin in stand_ins:
            track, twin.track = twin.track, None
            for probe in twin.probes:
                track.add(probe)
        if track is not None:
            self.busy.add(track)
            track.collect()
        return 0


cdef Twin first_idle(list twins):
    cdef Twin twin
    cdef Probe probe
    for twin in twins:
        for probe in reversed(twin.probes):
            if probe.captures is not None:
                break
        else:
            if twin.track is None:
                return twin
    return None


cdef list operations_in(Journal journal):
    cdef Entry *entry
    cdef size_t offset = 0
    cdef list operations = []
    for label in journal.labels:
        entry = journal.read(&offset)
        if does_work(&entry.command):
            operations.append(operation_of(&entry.command, label))
    return operations


cdef Tracer tracer = Tracer()


def _read_times():
    cdef int64_t started = ze.lz_now_ns()
    if this_thread().muted or not tracer.busy:
        return
    tracer.collect()
    if <int64_t>ze.lz_now_ns() - started > NOTABLE_NS:
        add_span(("profiler", "read times"), started)


def update():
    """Observe commands if a capture is open or somebody wants them announced, and else not."""
    set_observer(tracer if any_open() or tracer.announce is not None else None)
    set_wait_hook(_read_times if any_in_files() else None)
    if not any_open():
        tracer.forget()


def announce_to(function):
    """Have ``function(operation, is_recorded)`` called before each command is submitted."""
    tracer.announce = function
    update()


def finish(Capture capture):
    """Wait for the commands that `capture` covers, and give it their times."""
    cdef Track track
    stall_deadline = deadline_after(_STALL_SECONDS)
    for track in list(tracer.busy):
        owner = track.timeline.owner
        if capture.covers(owner) and not owner.api.process.forked:
            track.finish(stall_deadline)
