cimport cython
from libc.stdint cimport int64_t, uint32_t

from dnnl_lz.ze._core cimport Handle


cdef struct Row:
    int64_t start_ns
    int64_t extent  # a duration, or the change of a count of bytes
    int64_t value   # a command's time of submission, a call's result, or a count of bytes
    uint32_t subject, thread, queue, unused


cdef struct Log:
    Row *rows
    size_t count, capacity, limit, dropped
    const char *file  # that its rows are mapped from, or NULL


cdef struct State:
    Log commands, calls, spans, allocations
    int64_t awaited
    int64_t peaks[3]  # by source of memory


cdef struct ThreadState:
    uint32_t id
    int muted              # while the profiler works for itself
    int64_t last_call_ns


@cython.final
cdef class Capture:
    cdef State *state
    cdef State own_state
    cdef size_t limit
    cdef list files
    cdef object on_subject
    cdef dict numbers
    cdef Handle scope
    cdef bint is_open
    cdef readonly list subjects
    cdef readonly tuple initial_bytes
    cdef readonly int64_t start_ns, end_ns

    cdef bint covers(self, Handle owner) noexcept
    cdef int add(self, Log *log, Row row, subject, queue) except -1


cdef ThreadState *this_thread() noexcept nogil
cdef tuple open_captures()
