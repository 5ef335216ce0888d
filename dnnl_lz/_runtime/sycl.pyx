"""The SYCL library that another package has loaded: its Level Zero handles, and its barriers.

These are the functions behind `get_native`, `make_event` and `ext_oneapi_submit_barrier`. Objects
are given by their addresses, for which the caller vouches.
"""

cimport cython
from libc.stdint cimport uint8_t, uint32_t, uintptr_t
from libc.string cimport strcmp
from posix.dlfcn cimport RTLD_LAZY, dlopen, dlsym
from posix.unistd cimport getpid, pid_t

from dnnl_lz.ze._context cimport Context
from dnnl_lz.ze._core cimport child_of, live
from dnnl_lz.ze._event cimport Event

import os
import re


cdef extern from "<dlfcn.h>" nogil:
    enum:
        RTLD_NOLOAD

    ctypedef struct Dl_info:
        const char *dli_fname

    int dladdr(const void *address, Dl_info *info)

cdef extern from "sycl_abi.h" nogil:
    enum:
        LZ_CAN_CALL_SYCL

    cdef struct _Unwind_Exception:
        pass

    ctypedef struct lz_shared:
        void *object

    ctypedef struct lz_vector:
        lz_shared *begin
        lz_shared *end
        lz_shared *capacity

    ctypedef void *lz_function
    lz_shared lz_retain(const lz_shared *)
    void lz_release(lz_shared *)
    _Unwind_Exception *lz_try(lz_function, const uintptr_t *words, uintptr_t *result)

cdef enum:
    LEVEL_ZERO = 2  # of sycl::backend

# An empty code_location, which tells tracing tools where a command comes from.
cdef uintptr_t NOWHERE[4]

# The libraries of oneAPI 2025 and 2026. The number changes whenever the ABI does.
_KNOWN_FILES = re.compile(r"libsycl\.so\.[89](\..*)?")
_SYMBOLS = {
    "queue::get_context": b"_ZNK4sycl3_V15queue11get_contextEv",
    "queue::get_device": b"_ZNK4sycl3_V15queue10get_deviceEv",
    "queue::barrier": (
        b"_ZN4sycl3_V15queue25ext_oneapi_submit_barrierERKNS0_6detail13code_locationE"
    ),
    "queue::barrier(events)": (
        b"_ZN4sycl3_V15queue25ext_oneapi_submit_barrierERKSt6vectorINS0_5eventESaIS3_EE"
        b"RKNS0_6detail13code_locationE"
    ),
    "context::get_backend": b"_ZNK4sycl3_V17context11get_backendEv",
    "context::get_native": b"_ZNK4sycl3_V17context9getNativeEv",
    "device::get_backend": b"_ZNK4sycl3_V16device11get_backendEv",
    "device::get_native": b"_ZNK4sycl3_V16device9getNativeEv",
    "event::get_native": b"_ZNK4sycl3_V15event9getNativeEv",
    "event::reference_count": (
        b"_ZNK4sycl3_V15event8get_infoINS0_4info5event15reference_countEEE"
        b"NS0_6detail18is_event_info_descIT_E11return_typeEv"
    ),
    "event::wait": b"_ZN4sycl3_V15event4waitEv",
    "make_event": b"_ZN4sycl3_V16detail10make_eventEmRKNS0_7contextEbNS0_7backendE",
    "exception::what": b"_ZNK4sycl3_V19exception4whatEv",
    "begin_catch": b"__cxa_begin_catch",
    "end_catch": b"__cxa_end_catch",
    "current_exception": b"_ZSt17current_exceptionv",
    "~exception_ptr": b"_ZNSt15__exception_ptr13exception_ptrD1Ev",
    "caught_type": b"__cxa_current_exception_type",
}


class SyclError(RuntimeError):
    """SYCL cannot be used, or has thrown an exception."""


@cython.final
@cython.no_gc
cdef class Reference:
    """One reference to a SYCL object."""

    cdef lz_shared shared
    cdef pid_t process
    cdef object keep  # what the object uses

    def __cinit__(self):
        self.process = getpid()

    def __dealloc__(self):
        if self.process == getpid():
            with nogil:
                lz_release(&self.shared)

    @property
    def address(self):
        """The address of the object."""
        return <uintptr_t>&self.shared


@cython.final
cdef class Library:
    """Library(path)

    The SYCL library on which the loaded shared library at `path` depends.
    """

    cdef dict functions

    def __cinit__(self, path):
        cdef Dl_info origin
        cdef void *function
        if not LZ_CAN_CALL_SYCL:
            raise SyclError("this build of dnnl_lz cannot call SYCL, which takes x86-64")
        cdef void *library = dlopen(os.fsencode(path), RTLD_LAZY | RTLD_NOLOAD)
        function = dlsym(library, _SYMBOLS["make_event"]) if library else NULL
        if not function or not dladdr(function, &origin):
            raise SyclError(f"{path} has loaded no SYCL library")
        name = os.path.basename(os.fsdecode(origin.dli_fname))
        if not _KNOWN_FILES.fullmatch(name):
            raise SyclError(f"dnnl_lz knows the SYCL of oneAPI 2025 and 2026, but not {name}")
        self.functions = {}
        for role, symbol in _SYMBOLS.items():
            self.functions[role] = <uintptr_t>dlsym(library, symbol)
            if not self.functions[role]:
                raise SyclError(f"{name} lacks {role}")

    def native_device(self, uintptr_t device):
        """The Level Zero handle of a device, or None if it has another back end."""
        if <uint8_t>self.call("device::get_backend", device) == LEVEL_ZERO:
            return self.call("device::get_native", device)

    def native_context(self, uintptr_t context):
        """The Level Zero handle of a context, or None if it has another back end."""
        if <uint8_t>self.call("context::get_backend", context) == LEVEL_ZERO:
            return self.call("context::get_native", context)

    def device_of(self, uintptr_t queue):
        """A Reference to the device of a queue."""
        return self.make("queue::get_device", queue)

    def context_of(self, uintptr_t queue):
        """A Reference to the context of a queue."""
        return self.make("queue::get_context", queue)

    def event_after(self, uintptr_t queue, Context context not None):
        """An Event that follows all work in a queue of `context`, or None if the host has waited.

        The event belongs to SYCL, and serves only to be waited for.
        """
        cdef Reference barrier = self.make("queue::barrier", queue, <uintptr_t>NOWHERE)
        cdef uintptr_t address = <uintptr_t>&barrier.shared
        # It has no native event to count if the queue is idle or behind a task on the host.
        # Asking for that event could then crash.
        if not <uint32_t>self.call("event::reference_count", address):
            self.call("event::wait", address)
            return None
        cdef uintptr_t native = self.call("event::get_native", address)
        cdef Event event = Event.__new__(Event)
        event._handle = child_of(live(context))
        event._handle.pointer, event._handle.keep = <void *>native, barrier
        return event

    def hold_until(self, uintptr_t queue, Event event not None):
        """Make later work in a queue wait for `event`, which must stay until the queue is past it.

        Returns References to SYCL's form of the event, and to one that marks the queue's passing.
        """
        cdef Reference context = self.make("queue::get_context", queue)
        handle = live(event)
        cdef Reference wrapper = self.make(
            "make_event", <uintptr_t>handle.pointer, <uintptr_t>&context.shared, True, LEVEL_ZERO
        )
        wrapper.keep = handle
        cdef lz_vector events
        events.begin = &wrapper.shared
        events.end = events.capacity = events.begin + 1
        passed = self.make("queue::barrier(events)", queue, <uintptr_t>&events, <uintptr_t>NOWHERE)
        # SYCL crashes on a wait for an event whose queue is gone.
        cdef Reference same_queue = Reference.__new__(Reference)
        same_queue.shared = lz_retain(<lz_shared *>queue)
        passed.keep = same_queue
        return wrapper, passed

    def wait(self, Reference event not None):
        """Wait for an event from `hold_until`, unless the process has forked since."""
        if event.process == getpid():
            self.call("event::wait", <uintptr_t>&event.shared)

    cdef Reference make(self, str role, uintptr_t a, uintptr_t b=0, uintptr_t c=0, uintptr_t d=0):
        cdef Reference made = Reference.__new__(Reference)
        cdef lz_shared result = made.shared
        self.call(role, <uintptr_t>&result, a, b, c, d)
        made.shared = result
        return made

    cdef uintptr_t call(
        self, str role, uintptr_t a=0, uintptr_t b=0, uintptr_t c=0, uintptr_t d=0, uintptr_t e=0
    ) except? 0:
        cdef lz_function function = <lz_function><uintptr_t>self.functions[role]
        cdef uintptr_t result = 0
        cdef uintptr_t words[5]
        cdef _Unwind_Exception *exception
        words[:] = [a, b, c, d, e]
        # SYCL's tasks on the host may need the GIL.
        with nogil:
            exception = lz_try(function, words, &result)
        if exception:
            raise SyclError(f"SYCL's {role} failed: {self.catch(exception)}")
        return result

    cdef str catch(self, _Unwind_Exception *exception):
        """End an exception as a `catch` block does, and return its message or its type."""
        cdef uintptr_t thrown = 0
        self.call("begin_catch", <uintptr_t>exception)
        cdef const char **kind = <const char **>self.call("caught_type")
        cdef const char *text = kind[1] if kind else <const char *>"a foreign exception"
        if strcmp(text, "N4sycl3_V19exceptionE") == 0:
            self.call("current_exception", <uintptr_t>&thrown)
            text = <const char *>self.call("exception::what", thrown)
            self.call("~exception_ptr", <uintptr_t>&thrown)
        message = text.decode("utf-8", "replace")
        self.call("end_catch")
        return message
