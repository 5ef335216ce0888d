cimport cython
from libc.stdint cimport uint32_t


cdef extern from "portable_driver.h":
    ctypedef struct dnnl_lz_threads_t:
        void (*parallel)(void (*)(void *), void *, unsigned, unsigned) noexcept nogil
        int (*number)() noexcept nogil


cdef struct Rest:
    uint32_t has_ended  # a futex
    bint has_begun
    int callers_core


@cython.final
cdef class HostThreads:
    cdef object framework, count
    cdef void (*limit_threads)(unsigned) noexcept nogil
    cdef void (*hold_work)() noexcept nogil
    cdef void (*run_held_work)() noexcept nogil
    cdef int (*lend_threads)(const dnnl_lz_threads_t *) noexcept nogil
    cdef dnnl_lz_threads_t team
    cdef void (*start_team)(void (*)(void *) noexcept nogil, void *, unsigned) noexcept nogil
    cdef void (*end_team)() noexcept nogil
    cdef int (*pause)(int) noexcept nogil
    cdef bint has_started_team

    cdef int begin(self, Rest *rest, bint is_long, bint is_held) except -1
    cdef void end(self, Rest *rest) noexcept
