"""What the Level Zero calls of a whole process, SYCL's too, say of the order of its commands."""

import contextlib
import ctypes
import threading
import time
from collections import defaultdict

_WORD = ctypes.c_void_p
_Callback = ctypes.CFUNCTYPE(None, ctypes.POINTER(_WORD), ctypes.c_int, _WORD, _WORD)
# For each command, the places of its arguments: the signal, the count of waits, and the waits.
_COMMANDS = {
    "LaunchKernel": (3, 4, 5),
    "MemoryCopy": (4, 5, 6),
    "Barrier": (1, 2, 3),
    "WaitOnEvents": (None, 1, 2),
    "SignalEvent": (1, None, None),
}
_HOST_WAITS = ("Event", "CommandList", "Fence")


class _TracerDesc(ctypes.Structure):
    _fields_ = (("stype", ctypes.c_int), ("next", _WORD), ("user_data", _WORD))


class Trace:
    """`commands` has each command's name, list, signal and waits. The host's waits are counted."""

    def __init__(self):
        self.commands, self.host_waits = [], 0

    def work(self):
        """The name of each launch and copy, and the numbers of those that end before it starts.

        Lists without a launch are SYCL's, whose in-order queue is its own business.
        """
        ours = {place for name, place, *_ in self.commands if name == "LaunchKernel"}
        gates, appended, events, found = defaultdict(set), defaultdict(set), {}, []
        for name, place, signal, waits in self.commands:
            place = place if place in ours else "SYCL"
            before = gates[place].union(*(events.get(event, ()) for event in waits))
            if place == "SYCL" or (name == "Barrier" and not waits):
                before |= appended[place]
            if name in ("Barrier", "WaitOnEvents"):
                gates[place] = before
            after = set(before)
            if name in ("LaunchKernel", "MemoryCopy"):
                after.add(len(found))
                found.append((name, before))
            appended[place] |= after
            events[signal] = after
        return found


def _read(arguments, place, kind=_WORD):
    return None if place is None else kind.from_address(arguments[place]).value


@contextlib.contextmanager
def traced(fail=None):
    """A Trace of the block, from the loader's tracing layer.

    `fail` is the name of a command and its number, from 1. It loses its list, and so is refused.
    """
    loader, trace, tracer = ctypes.CDLL("libze_loader.so.1"), Trace(), _WORD()

    def on_command(name, signal, count, waits):
        def note(arguments, *_):
            number = _read(arguments, count, ctypes.c_uint32)
            events = list((_WORD * number).from_address(_read(arguments, waits))) if number else []
            trace.commands.append((name, _read(arguments, 0), _read(arguments, signal), events))
            if fail and fail == (name, sum(own[0] == name for own in trace.commands)):
                _WORD.from_address(arguments[0]).value = None

        return _Callback(note)

    @_Callback
    def on_wait(*_):
        trace.host_waits += 1

    callbacks = {f"CommandListAppend{key}": on_command(key, *at) for key, at in _COMMANDS.items()}
    callbacks |= {f"{kind}HostSynchronize": on_wait for kind in _HOST_WAITS}
    callbacks["CommandQueueSynchronize"] = on_wait
    desc = _TracerDesc(1, None, 1)
    assert loader.zelEnableTracingLayer() == 0
    assert loader.zelTracerCreate(ctypes.byref(desc), ctypes.byref(tracer)) == 0
    for name, callback in callbacks.items():
        assert getattr(loader, f"zelTracer{name}RegisterCallback")(tracer, 0, callback) == 0
    assert loader.zelTracerSetEnabled(tracer, True) == 0
    try:
        yield trace
    finally:
        loader.zelTracerSetEnabled(tracer, False)
        loader.zelTracerDestroy(tracer)
        loader.zelDisableTracingLayer()


def slow_task(queue):
    """Put a task on the host into a dpctl queue. Returns a flag that it sets as it ends."""
    ended, caller, dropped_here = threading.Event(), threading.get_ident(), [True]

    class Slow:
        def __del__(self):
            if threading.get_ident() == caller:
                dropped_here.append(True)
            else:
                time.sleep(0.3)
                ended.set()

    # The task drops its argument, which is slow only if that was the last reference.
    while dropped_here:
        dropped_here.clear()
        queue._submit_keep_args_alive([Slow()], [])
    return ended
