cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from dnnl_lz.ze._api cimport ZE_RESULT_SUCCESS, lz_api, lz_status


cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_mutex_t:
        pass


cdef enum Kind:
    BORROWED
    CONTEXT
    ALLOCATION
    MODULE
    BUILD_LOG
    KERNEL
    QUEUE
    COMMAND_LIST
    FENCE
    EVENT_POOL
    EVENT
    KIND_COUNT


cdef enum Counter:
    ALLOCATED  # from drivers
    LEASED     # from pools
    COUNTER_COUNT

ctypedef void (*CounterHook)(Counter counter, int64_t change) noexcept


@cython.no_gc
cdef class Handle:
    cdef const lz_api *api
    cdef void *pointer
    cdef Kind kind
    cdef object keep         # whatever else must outlive the native object
    cdef Handle parent
    cdef void *context
    cdef void *device        # NULL unless the object works on one device only
    cdef size_t nbytes       # of memory
    cdef object earlier_use  # of recycled memory: a Timeline that may still touch it
    cdef uint64_t stamp      # of the last Holdings that took this handle
    cdef bint host_shares    # of memory: host code may touch it without asking
    cdef bint free_blocks    # of an allocation: freeing it must wait for other libraries' work

    cdef int adopt(self, Kind kind, lz_status status) except -1


cdef class Object:
    cdef Handle _handle
    cdef object __weakref__

    cdef str describe(self, str details)


@cython.final
cdef class Lock:
    cdef pthread_mutex_t mutex

    cdef int acquire(self) except -1
    cdef bint acquire_by(self, uint64_t deadline) except -1
    cdef void release(self) noexcept


cdef extern from "<stdint.h>":
    const uint64_t NEVER "UINT64_MAX"

cdef lz_api *bind_library(void *library) except NULL
cdef int64_t count_bytes(Counter counter, int64_t change) noexcept
cdef void set_counter_hook(CounterHook hook) noexcept
cdef Handle child_of(Handle parent)
cdef Handle holder_of(value)
cdef int fail(lz_status status, str detail=*) except -1
cdef int fail_unusable(Object target, str role) except -1
cdef uint64_t deadline_after(timeout) except? 0
cdef lz_status query(Handle signal) noexcept
cdef bint wait_until(Handle signal, uint64_t deadline) except -1
cdef bint waited() except -1
cdef uint64_t to_unsigned(str name, value, uint64_t low, uint64_t high) except? 1
cdef int to_triple(str name, value, uint32_t low, uint32_t fill, uint32_t *triple) except -1
cdef int require(str name, value, type expected) except -1


cdef inline int check(lz_status status) except -1:
    return 0 if status.result == ZE_RESULT_SUCCESS else fail(status)


cdef inline bint is_live(Object target) noexcept:
    return target._handle is not None and not target._handle.api.process.forked


cdef inline Handle live(Object target, str role=None):
    """The handle of `target`, which errors call `role`. Holding it defers any destroy()."""
    if not is_live(target):
        fail_unusable(target, role)
    return target._handle
