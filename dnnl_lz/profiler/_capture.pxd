cimport cython
from libc.stdint cimport int64_t, uint32_t

from dnnl_lz.ze._core cimport COUNTER_COUNT, Handle


cdef struct Row:
    int64_t start_ns
    int64_t extent  # a duration, or the change of a count of bytes
    int64_t value   # a command's time of submission, a call's result, or a count of bytes
    uint32_t subject, thread, queue, unused


cdef struct Log:
    Row *rows
    size_t count, capacity, limit, dropped


cdef struct ThreadState:
    uint32_t id
    int muted              # while the profiler works for itself
    int64_t last_call_ns


@cython.final
cdef class Capture:
    cdef Log commands, calls, spans, allocations
    cdef dict numbers
    cdef Handle scope
    cdef bint is_open
    cdef Py_ssize_t awaited
    cdef int64_t peaks[<int>COUNTER_COUNT]
    cdef int64_t most_borrowed
    cdef readonly list subjects
    cdef readonly tuple initial_bytes
    cdef readonly int64_t start_ns, end_ns

    cdef bint covers(self, Handle owner) noexcept
    cdef int add(self, Log *log, Row row, subject, queue) except -1


cdef ThreadState *this_thread() noexcept nogil
cdef tuple open_captures()
