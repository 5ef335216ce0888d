"""What every Level Zero object shares: ownership, errors, waiting and argument checks.

A native object belongs to a Handle and dies with it. A Handle holds its parent, so reference
counting alone gives the order of teardown. Public objects, command lists and unfinished work
all hold Handles; `destroy()` only gives up one reference.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.number cimport PyIndex_Check, PyNumber_Index
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GetItem
from libc.stdint cimport UINT32_MAX, int64_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport malloc
from posix.time cimport CLOCK_REALTIME, clock_gettime, timespec

from dnnl_lz.ze cimport _api as ze
from dnnl_lz.ze._api cimport lz_api, lz_status

import numbers
import warnings

from dnnl_lz._base.checks import shown
from dnnl_lz.ze.errors import error_for

include "level_zero_result_names.pxi"


cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_mutexattr_t:
        pass
    enum:
        PTHREAD_MUTEX_RECURSIVE
    int pthread_atfork(void (*)() noexcept nogil, void (*)() noexcept nogil,
                       void (*)() noexcept nogil)
    int pthread_mutexattr_init(pthread_mutexattr_t *)
    int pthread_mutexattr_settype(pthread_mutexattr_t *, int)
    int pthread_mutex_init(pthread_mutex_t *, const pthread_mutexattr_t *)
    int pthread_mutex_trylock(pthread_mutex_t *)
    int pthread_mutex_timedlock(pthread_mutex_t *, const timespec *)
    int pthread_mutex_unlock(pthread_mutex_t *)

cdef extern from "Python.h":
    bint is_plain_integer "PyLong_CheckExact"(PyObject *)
    int64_t small_integer "PyLong_AsLongLongAndOverflow"(PyObject *, int *overflow)
    int Py_AtExit(void (*)() noexcept nogil)


cdef uint64_t SECOND = 1_000_000_000
# Waits return to Python this often, to notice Ctrl-C.
cdef uint64_t WAIT_SLICE = SECOND // 20

cdef ze.lz_process process
cdef bint bound = False
cdef Py_ssize_t live_counts[<int>KIND_COUNT]
cdef int64_t byte_counts[<int>COUNTER_COUNT]
cdef CounterHook counter_hook = NULL
cdef object wait_hook = None

FUNCTION_NAMES = tuple([ze.lz_function_name(i).decode() for i in range(ze.LZ_FUNCTION_COUNT)])
_KIND_NAMES = (
    None, "context", "allocation", "module", "build log", "kernel", "queue", "command list",
    "fence", "event pool", "event",
)


cdef void note_fork() noexcept nogil:
    process.forked = bound


cdef void prepare_exit() noexcept nogil:
    ze.lz_prepare_exit(&process)


pthread_atfork(NULL, NULL, note_fork)
Py_AtExit(prepare_exit)


def check_process():
    """Raise RuntimeError in a child forked after Level Zero started."""
    if process.forked:
        raise RuntimeError(
            "Level Zero cannot be used in a process forked after its first use; start processes "
            "with multiprocessing's 'spawn' or 'forkserver' method"
        )


def set_call_hook(uintptr_t address):
    """Send every driver call through the lz_call_hook at `address`; 0 turns that off.

    The hook must stay valid for as long as a call that began under it may last.
    """
    process.hook = <const ze.lz_call_hook *>address


def live_handles():
    """How many native objects of each kind exist."""
    return {_KIND_NAMES[kind]: live_counts[kind] for kind in range(<int>CONTEXT, <int>KIND_COUNT)}


cdef int64_t count_bytes(Counter counter, int64_t change) noexcept:
    """Change one of the process's counts of bytes, and return it."""
    byte_counts[<int>counter] += change
    if counter_hook != NULL and change:
        counter_hook(counter, change)
    return byte_counts[<int>counter]


cdef void set_counter_hook(CounterHook hook) noexcept:
    global counter_hook
    counter_hook = hook


cdef lz_api *bind_library(void *library) except NULL:
    """A new function table. It is never freed, as handles may die at any point of exit."""
    global bound
    cdef lz_api *api = <lz_api *>malloc(sizeof(lz_api))
    if api == NULL:
        raise MemoryError()
    ze.lz_bind(api, library, &process)
    bound = True
    return api


cdef object error_of(lz_status status, str detail):
    cdef const char *text = NULL
    if not detail and status.api.driver != NULL:
        ze.zeDriverGetLastErrorDescription(status.api, status.api.driver, &text)
        detail = "" if text == NULL else text.decode("utf-8", "replace")
    return error_for(FUNCTION_NAMES[status.function], result_name(status.result), detail.strip())


def result_name(uint32_t code):
    """What Level Zero calls a result."""
    return RESULT_NAMES.get(code) or f"result {code:#x}"


cdef int fail(lz_status status, str detail="") except -1:
    check_process()
    raise error_of(status, detail)


cdef int fail_unusable(Object target, str role) except -1:
    check_process()
    kind = type(target).__name__
    raise ValueError(f"{role} is a destroyed {kind}" if role else f"this {kind} was destroyed")


cdef lz_status destroy_native(
    const lz_api *api, Kind kind, void *pointer, void *context
) noexcept nogil:
    if kind == CONTEXT:
        return ze.zeContextDestroy(api, pointer)
    if kind == ALLOCATION:
        return ze.zeMemFree(api, context, pointer)
    if kind == MODULE:
        return ze.zeModuleDestroy(api, pointer)
    if kind == BUILD_LOG:
        return ze.zeModuleBuildLogDestroy(api, pointer)
    if kind == KERNEL:
        return ze.zeKernelDestroy(api, pointer)
    if kind == QUEUE:
        return ze.zeCommandQueueDestroy(api, pointer)
    if kind == COMMAND_LIST:
        return ze.zeCommandListDestroy(api, pointer)
    if kind == FENCE:
        return ze.zeFenceDestroy(api, pointer)
    if kind == EVENT_POOL:
        return ze.zeEventPoolDestroy(api, pointer)
    return ze.zeEventDestroy(api, pointer)


cdef lz_status free_when_idle(const lz_api *api, void *pointer, void *context) noexcept nogil:
    cdef ze.ze_memory_free_ext_desc_t desc
    desc.stype, desc.pNext = ze.ZE_STRUCTURE_TYPE_MEMORY_FREE_EXT_DESC, NULL
    desc.freePolicy = ze.ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_BLOCKING_FREE
    return ze.zeMemFreeExt(api, context, &desc, pointer)


@cython.no_gc
cdef class Handle:
    """The owner of one native object. The cycle collector must not clear it before it dies."""

    cdef int adopt(self, Kind kind, lz_status status) except -1:
        """Own what the call behind `status` stored in `pointer`, or raise its error."""
        check(status)
        self.kind = kind
        live_counts[<int>kind] += 1
        if kind == ALLOCATION:
            count_bytes(ALLOCATED, self.nbytes)
        return 0

    def __dealloc__(self):
        cdef lz_status status
        if self.kind == BORROWED or process.forked:
            return
        live_counts[<int>self.kind] -= 1
        if self.kind == ALLOCATION:
            count_bytes(ALLOCATED, -<int64_t>self.nbytes)
        with nogil:
            if self.free_blocks:
                status = free_when_idle(self.api, self.pointer, self.context)
            else:
                status = destroy_native(self.api, self.kind, self.pointer, self.context)
        if status.result not in (ze.ZE_RESULT_SUCCESS, ze.ZE_RESULT_ERROR_DEVICE_LOST):
            warnings.warn(str(error_of(status, "")), RuntimeWarning)


cdef Handle child_of(Handle parent):
    """An empty handle that keeps `parent` alive."""
    cdef Handle handle = Handle.__new__(Handle)
    handle.api = parent.api
    handle.context = parent.context
    handle.device = parent.device
    handle.parent = parent
    return handle


cdef Handle holder_of(value):
    """A handle by which a command list can keep a Python object alive."""
    cdef Handle handle = Handle.__new__(Handle)
    handle.keep = value
    return handle


cdef class Object:
    """The base of every object that owns something in a driver."""

    @property
    def handle(self):
        """The raw Level Zero handle, as an integer. It is valid while this object is."""
        return <uintptr_t>live(self).pointer

    @property
    def destroyed(self):
        """Whether `destroy` has been called."""
        return self._handle is None

    def destroy(self):
        """Give this object up. It is safe at any time, and more than once.

        The driver's object lives on until no other object and no unfinished work needs it.
        """
        self._handle = None

    def __enter__(self):
        live(self)
        return self

    def __exit__(self, *exception):
        self.destroy()

    cdef str describe(self, str details):
        return f"<{type(self).__name__} {details}{', destroyed' if self._handle is None else ''}>"


@cython.final
cdef class Lock:
    """A re-entrant lock that is cheap when free, and releases the GIL when it must wait."""

    def __cinit__(self):
        cdef pthread_mutexattr_t attributes
        pthread_mutexattr_init(&attributes)
        pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE)
        pthread_mutex_init(&self.mutex, &attributes)

    cdef int acquire(self) except -1:
        return 0 if pthread_mutex_trylock(&self.mutex) == 0 else self.acquire_by(NEVER)

    cdef bint acquire_by(self, uint64_t deadline) except -1:
        cdef timespec until
        cdef uint64_t nanoseconds
        cdef int busy = pthread_mutex_trylock(&self.mutex)
        while busy and ze.lz_now_ns() < deadline:
            check_process()
            PyErr_CheckSignals()
            with nogil:
                clock_gettime(CLOCK_REALTIME, &until)
                nanoseconds = until.tv_nsec + next_slice(deadline)
                until.tv_sec += cython.cdiv(nanoseconds, SECOND)
                until.tv_nsec = cython.cmod(nanoseconds, SECOND)
                busy = pthread_mutex_timedlock(&self.mutex, &until)
        return not busy

    cdef void release(self) noexcept:
        pthread_mutex_unlock(&self.mutex)


cdef uint64_t deadline_after(timeout) except? 0:
    """When `timeout` seconds from now will be; None is never."""
    if timeout is None:
        return NEVER
    if not isinstance(timeout, numbers.Real):
        raise TypeError(f"timeout must be a number of seconds or None; got {shown(timeout)}")
    if not timeout >= 0:
        raise ValueError(f"timeout must be at least 0 seconds; got {shown(timeout)}")
    if timeout > UINT32_MAX:
        return NEVER
    return ze.lz_now_ns() + <uint64_t>(<double>timeout * SECOND)


cdef uint64_t next_slice(uint64_t deadline) noexcept nogil:
    cdef uint64_t now = ze.lz_now_ns()
    return min(deadline - now, WAIT_SLICE) if deadline > now else 0


cdef lz_status query(Handle signal) noexcept:
    """The state of a fence or an event."""
    if signal.kind == FENCE:
        return ze.zeFenceQueryStatus(signal.api, signal.pointer)
    return ze.zeEventQueryStatus(signal.api, signal.pointer)


cdef bint wait_until(Handle signal, uint64_t deadline) except -1:
    """Whether a fence or an event is signalled by `deadline`."""
    cdef lz_status status
    while True:
        with nogil:
            if signal.kind == FENCE:
                status = ze.zeFenceHostSynchronize(signal.api, signal.pointer, next_slice(deadline))
            else:
                status = ze.zeEventHostSynchronize(signal.api, signal.pointer, next_slice(deadline))
        if status.result != ze.ZE_RESULT_NOT_READY:
            check(status)
            return waited()
        PyErr_CheckSignals()
        if ze.lz_now_ns() >= deadline:
            return False


cdef bint waited() except -1:
    """True, as the result of a wait whose work has ended."""
    if wait_hook is not None:
        wait_hook()
    return True


def set_wait_hook(function):
    """Have `function` called after each wait whose work has ended, or nothing if None."""
    global wait_hook
    wait_hook = function


cdef uint64_t to_unsigned(str name, value, uint64_t low, uint64_t high) except? 1:
    """The argument `name` as an integer within inclusive bounds."""
    cdef int overflow = 0
    if type(value) is not int:
        if isinstance(value, bool) or not PyIndex_Check(value):
            raise TypeError(f"{name} must be an integer; got {shown(value)}")
        value = PyNumber_Index(value)
    cdef int64_t small = PyLong_AsLongLongAndOverflow(value, &overflow)
    if small >= 0 and low <= <uint64_t>small <= high:
        return small
    if overflow > 0 and value <= high:
        return value
    raise ValueError(f"{name} must be from {low} to {high}; got {shown(value)}")


cdef int to_triple(str name, value, uint32_t low, uint32_t fill, uint32_t *triple) except -1:
    """Read an integer, or one to three of them, as x, y, z; the missing ones are `fill`."""
    triple[1] = triple[2] = fill
    if type(value) is tuple:
        return read_axes(name, <tuple>value, low, triple)
    if isinstance(value, (list, tuple)):
        return read_axes(name, tuple(value), low, triple)
    triple[0] = to_uint32(name, <PyObject *>value, low)
    return 0


cdef int read_axes(str name, tuple items, uint32_t low, uint32_t *triple) except -1:
    cdef Py_ssize_t axis, count = len(items)
    if not 1 <= count <= 3:
        raise ValueError(f"{name} must have one to three values; got {shown(items)}")
    for axis in range(count):
        triple[axis] = to_uint32(name, PyTuple_GetItem(items, axis), low)
    return 0


cdef inline int64_t to_uint32(str name, PyObject *value, uint32_t low) except -1:
    cdef int overflow
    cdef int64_t number = small_integer(value, &overflow) if is_plain_integer(value) else -1
    if low <= number <= UINT32_MAX:
        return number
    return to_unsigned(name, <object>value, low, UINT32_MAX)


cdef int require(str name, value, type expected) except -1:
    """Check the real type of an argument, which `__class__` cannot disguise."""
    if not issubclass(type(value), expected):
        raise TypeError(f"{name} must be a {expected.__name__}; got {type(value).__name__}")
    return 0
