"""Placing commands in the order of a SYCL queue, without making the host wait.

A queue's native form may be a command queue or either kind of immediate list, and SYCL keeps its
own record of what is in it. So the commands go to a list of ours, and events tie that to the queue.
"""

from __future__ import annotations

import collections
import contextlib
import threading
import weakref
from collections.abc import Iterator
from typing import NamedTuple

from .. import ze
from . import sycl

# How many turns the host may be ahead of the device.
DEPTH = 512


def locate(library: sycl.Library, queue: int) -> tuple[ze.Device, ze.Context]:
    """The device and the context of the SYCL queue at the address `queue`."""
    device, context = library.device_of(queue), library.context_of(queue)
    handle = library.native_device(device.address)
    for own in ze.devices("gpu"):
        if own.handle == handle:
            native = library.native_context(context.address)
            return own, ze.Context(own.driver, handle=native, owner=context)
    raise sycl.SyclError("the SYCL queue's device is not among those that `dnnl-lz info` lists")


class _End(NamedTuple):
    """The event at the end of a turn, SYCL's form of it, and the queue's wait for it."""

    event: ze.Event
    wrapper: sycl.Reference
    passed: sycl.Reference


def _drain(library: sycl.Library, ends: collections.deque[_End]) -> None:
    """The events must stay until the queue is past them, which is later than they are signalled."""
    if ends:
        library.wait(ends[-1].passed)


class SharedQueue:
    """The SYCL queue at the address `queue`, which is on `device` and in `context`."""

    def __init__(
        self, library: sycl.Library, queue: int, context: ze.Context, device: ze.Device
    ) -> None:
        self._library, self._queue, self._context = library, queue, context
        self._commands = ze.CommandList(context, device, immediate=True)
        # With room for the events that the tracebacks of failed turns hold.
        self._pool = ze.EventPool(context, 2 * DEPTH)
        self._ends: collections.deque[_End] = collections.deque()
        self._lock = threading.Lock()
        # This also runs at exit.
        weakref.finalize(self, _drain, library, self._ends)

    @contextlib.contextmanager
    def turn(self) -> Iterator[ze.CommandList]:
        """A list whose commands run after the queue's work so far, and before its later work."""
        with self._lock:
            end = self._next_event()
            start = self._library.event_after(self._queue, self._context)
            if start is not None:
                self._commands.append_wait(start)
            try:
                yield self._commands
                self._commands.append_barrier(signal=end)
                self._ends.append(_End(end, *self._library.hold_until(self._queue, end)))
            except BaseException:
                # The queue may not wait for what was launched, and its tensors are about to go.
                self._commands.synchronize()
                raise

    def _next_event(self) -> ze.Event:
        if len(self._ends) < DEPTH:
            return self._pool.event()
        # The queue is past its wait for one turn once the next, which follows that, has ended.
        self._ends[1].event.wait()
        event = self._ends.popleft().event
        event.reset()
        return event
