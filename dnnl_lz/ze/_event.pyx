"""Events and their pools."""

cimport cython
from libc.stdint cimport UINT32_MAX, uint64_t
from libc.string cimport memset

from dnnl_lz.ze cimport _api as ze
from dnnl_lz.ze._context cimport Context
from dnnl_lz.ze._core cimport (
    Object, check, deadline_after, live, query, require, to_unsigned, wait_until,
)
from dnnl_lz.ze._timeline cimport create_event, create_event_pool

from dnnl_lz.ze.properties import Timestamps


@cython.final
@cython.no_gc
cdef class Place:
    """An index of a pool. The event's handle keeps it, so it returns when the event is gone."""

    cdef list returned
    cdef object index

    def __dealloc__(self):
        if self.returned is not None:
            self.returned.append(self.index)


@cython.final
cdef class EventPool(Object):
    """EventPool(context, count, *, timestamps=False)

    Room for `count` events that the host and every device of `context` can see. With
    `timestamps`, each event records when the command that signals it ran.
    """

    def __cinit__(self, context, count, *, timestamps=False):
        require("context", context, Context)
        self.count = to_unsigned("count", count, 1, UINT32_MAX)
        self.has_timestamps = timestamps
        self.returned = []
        parent = live(<Context>context, "context")
        self._handle = create_event_pool(parent, self.count, self.has_timestamps)

    def event(self):
        """A new Event, not signalled. Its place is free again once nothing uses it."""
        pool = live(self)
        cdef Place place = Place.__new__(Place)
        if self.returned:
            place.index = self.returned.pop()
        elif self.issued < self.count:
            place.index = self.issued
            self.issued += 1
        else:
            raise ValueError(f"all {self.count} events of this pool are in use")
        place.returned = self.returned
        cdef Event event = Event.__new__(Event)
        event.has_timestamps = self.has_timestamps
        event.index = place.index
        event._handle = create_event(pool, event.index)
        event._handle.keep = place
        return event

    def __repr__(self):
        return self.describe(f"of {self.count}{' timestamp' if self.has_timestamps else ''} events")


@cython.final
cdef class Event(Object):
    """A flag that the host or a command signals, and that either can wait for.

    It stays signalled until it is reset. Signalling makes earlier writes visible to the host.
    """

    def __init__(self):
        raise TypeError("get an Event from EventPool.event()")

    @property
    def is_signaled(self):
        """Whether it is signalled now."""
        cdef ze.lz_status status = query(live(self))
        if status.result == ze.ZE_RESULT_NOT_READY:
            return False
        check(status)
        return True

    def wait(self, timeout=None):
        """Wait until it is signalled. Returns False if `timeout` seconds pass first."""
        cdef uint64_t deadline = deadline_after(timeout)
        return wait_until(live(self), deadline)

    def signal(self):
        """Signal it from the host."""
        handle = live(self)
        check(ze.zeEventHostSignal(handle.api, handle.pointer))

    def reset(self):
        """Make it not signalled, from the host."""
        handle = live(self)
        check(ze.zeEventHostReset(handle.api, handle.pointer))

    def timestamps(self):
        """The Timestamps of the finished command that signalled it."""
        cdef ze.ze_kernel_timestamp_result_t found
        handle = live(self)
        if not self.has_timestamps:
            raise ValueError("this Event has no timestamps; make its pool with timestamps=True")
        if self.timed_on is None:
            raise ValueError("no command signals this Event; pass it as signal= to one")
        memset(&found, 0, sizeof(found))
        cdef ze.lz_status status = ze.zeEventQueryKernelTimestamp(
            handle.api, handle.pointer, &found
        )
        if status.result == ze.ZE_RESULT_NOT_READY:
            raise ValueError("this Event is not signalled yet; wait() for it first")
        check(status)
        clock = self.timed_on.properties
        return Timestamps(
            found.global_.kernelStart, found.global_.kernelEnd,
            clock.timer_frequency, clock.kernel_timestamp_bits,
        )

    def __repr__(self):
        return self.describe(f"{self.index}{' with timestamps' if self.has_timestamps else ''}")
