cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from dnnl_lz.ze._api cimport lz_status
from dnnl_lz.ze._core cimport Handle
from dnnl_lz.ze._recorder cimport Command, Journal, Recorder, StandIn


# One moment on the host's clock and on a device's.
cdef struct Anchor:
    int64_t ns
    uint64_t ticks


@cython.final
cdef class Clock:
    cdef double ticks_per_ns
    cdef uint64_t mask, skew

    cpdef int64_t duration(self, uint64_t start, uint64_t end) noexcept
    cpdef int64_t place(
        self, Anchor anchor, uint64_t start, int64_t duration, int64_t earliest, int64_t latest
    ) noexcept


@cython.final
cdef class Probe:
    cdef Handle first, last
    cdef object operation
    cdef bint is_ordered
    # These describe the run whose times have not been read; `captures` is None if there is none.
    cdef tuple captures
    cdef Anchor anchor
    cdef int64_t submitted_ns
    cdef uint32_t thread

    cdef int append(
        self, Handle own, const Command *command, void *signal, bytearray waits
    ) except -1
    cdef lz_status read(self, uint64_t *start, uint64_t *end) noexcept


@cython.final
cdef class EventSupply:
    cdef Handle context, pool
    cdef uint32_t pool_size, used
    cdef list spares

    cdef Handle take(self)
    cdef Probe probe(self, operation, bint is_ordered, bint has_signal)


@cython.final
cdef class Twin(StandIn):
    cdef list probes
    cdef object track


cdef object operation_of(const Command *command, label)
cdef Twin record_twin(Recorder commands, Journal journal)
