cimport cython
from libc.stdint cimport uint32_t, uint64_t

from dnnl_lz.ze._core cimport Handle, Lock


@cython.final
@cython.no_gc
cdef class Holdings:
    cdef list handles
    cdef uint64_t stamp

    cdef list take(self)


@cython.final
@cython.no_gc
cdef class Submission:
    cdef Handle signal
    cdef list spares  # takes the signal back; None if it is the user's
    cdef list handles
    cdef int waiters
    cdef bint done

    cdef bint wait(self, uint64_t deadline) except -1
    cdef int finish(self) except -1


@cython.final
@cython.no_gc
cdef class Timeline:
    cdef Handle owner
    cdef list pending
    cdef list spares
    cdef Lock lock
    cdef Holdings unsealed
    cdef bint has_unsealed
    cdef bint busy
    cdef bint abandoned
    cdef bint may_stall

    cdef Submission prepare(self)
    cdef int add(self, Submission submission) except -1
    cdef int note_command(self) except -1
    cdef bint seal(self, uint64_t deadline) except -1
    cdef bint wait(self, uint64_t deadline) except -1
    cdef int collect(self, bint seal_all=*) except -1
    cdef int abandon(self) except -1


cdef Timeline timeline_of(Handle owner, Lock lock, Holdings unsealed)
cdef int collect_finished() except -1
cdef Handle create_event_pool(Handle context, uint32_t count, bint timestamps)
cdef Handle create_event(Handle pool, uint32_t index)
cdef Handle create_fence(Handle queue)


cdef inline int hold(Holdings holdings, Handle handle) except -1:
    if handle.stamp != holdings.stamp:
        holdings.handles.append(handle)
        handle.stamp = holdings.stamp
    return 0
