"""The pool behind an engine's memory.

A Memory holds a Lease on a block, and the block turns idle when the last holder lets go. Recorded
lists hold the lease itself. One-shot calls on device memory hold only the block, so that a chain
of them reuses a few blocks without waiting: the engine's order puts the next owner's one-shot
work after theirs, and any other use first waits for them (`Handle.earlier_use`).
"""

cimport cython
from libc.stdint cimport UINT64_MAX, int64_t, uint64_t

from dnnl_lz.ze._api cimport ZE_MEMORY_TYPE_DEVICE
from dnnl_lz.ze._core cimport LEASED, count_bytes, require, to_unsigned
from dnnl_lz.ze._timeline cimport Timeline, collect_finished

import gc
from collections import namedtuple

from dnnl_lz.ze.errors import OutOfMemoryError

cdef uint64_t ALIGNMENT = 64
# Idle bytes may reach the peak of the bytes in use, or this if it is more.
cdef uint64_t IDLE_ALLOWANCE = 64 << 20

PoolStatistics = namedtuple("PoolStatistics", "in_use idle peak hits misses", module="dnnl_lz")
PoolStatistics.__doc__ = """A pool's bytes and requests.

`in_use` bytes belong to a Memory or a command list, `idle` ones wait for reuse, and `peak` is the
most that were ever in use. `hits` requests got an idle block, and `misses` went to the driver.
"""


@cython.final
@cython.no_gc
cdef class Lease(Handle):
    cdef MemoryPool pool
    cdef list home

    def __dealloc__(self):
        if self.pool is None:
            return
        self.pool.in_use -= self.nbytes
        count_bytes(LEASED, -<int64_t>self.nbytes)
        if self.home is not None and self.pool.context._handle is not None:
            self.home.append(self.parent)
            self.pool.idle += self.nbytes


cdef uint64_t size_class(uint64_t nbytes) noexcept:
    """`nbytes` rounded up to five leading bits, which wastes at most a sixteenth."""
    cdef uint64_t step = ALIGNMENT
    while nbytes > 32 * step:
        step *= 2
    return max((nbytes + step - 1) & ~(step - 1), ALIGNMENT)


@cython.final
@cython.no_gc
cdef class MemoryPool:
    """An engine's cache of allocations, as `engine.pool`.

    Memory that is dropped returns here, and is reused once no queued work can be harmed by that.
    """

    def __cinit__(self, context, device, stream, bint large_buffers):
        require("context", context, Context)
        require("device", device, Device)
        require("stream", stream, Stream)
        self.context, self.device, self.stream = context, device, stream
        self.large_buffers = large_buffers
        self.largest_block = self.device.properties.max_allocation
        if large_buffers:
            sizes = [memory.size for memory in self.device.memory]
            self.largest_block = max(self.largest_block, max(sizes, default=0))
        self.largest_block &= ~(ALIGNMENT - 1)
        self.byte_limit = UINT64_MAX
        self.idle_blocks = {}

    @property
    def limit(self):
        """The most bytes that the pool may hold, in use and idle together; None for no limit."""
        return None if self.byte_limit == UINT64_MAX else self.byte_limit

    @limit.setter
    def limit(self, nbytes):
        self.byte_limit = UINT64_MAX if nbytes is None else to_unsigned(
            "limit", nbytes, 0, UINT64_MAX - 1
        )
        if self.in_use + self.idle > self.byte_limit:
            self.drop_idle()

    def statistics(self):
        """The PoolStatistics at this moment."""
        return PoolStatistics(self.in_use, self.idle, self.peak, self.hits, self.misses)

    def release(self):
        """Wait for the engine's work, then give every idle block back to the driver."""
        if not self.stream.immediate.destroyed:
            self.stream.synchronize()
        collect_finished()
        self.drop_idle()

    cdef int drop_idle(self) except -1:
        cdef list blocks
        cdef Handle block
        for blocks in list(self.idle_blocks.values()):
            while blocks:
                block = blocks.pop()
                self.idle -= block.nbytes
        return 0

    cdef Handle lease(self, uint64_t nbytes, ze_memory_type_t memory_type):
        """At least `nbytes` bytes, on a multiple of 64 and up to one."""
        cdef Handle block
        cdef Timeline direct = self.stream.direct_timeline()
        if nbytes > self.largest_block:
            refuse(self, nbytes)
        cdef uint64_t size = min(size_class(nbytes), self.largest_block)
        cdef Lease lease = Lease.__new__(Lease)
        # Sizes are multiples of 64, which leaves room for the type.
        key = size | <uint64_t>memory_type
        lease.home = self.idle_blocks.get(key)
        if lease.home is None:
            lease.home = self.idle_blocks.setdefault(key, [])
        if lease.home:
            block = lease.home.pop()
            self.idle -= size
            self.in_use += size
            self.hits += 1
            if direct.busy and memory_type == ZE_MEMORY_TYPE_DEVICE:
                lease.earlier_use = direct
        else:
            block = self.new_block(size, memory_type)
            self.misses += 1
        lease.api, lease.context, lease.device = block.api, block.context, block.device
        lease.pointer, lease.nbytes, lease.parent = block.pointer, size, block
        lease.pool = self
        count_bytes(LEASED, size)
        self.peak = max(self.peak, self.in_use)
        return lease

    cdef void retire(self, Handle lease) noexcept:
        """Have the block of `lease` go back to the driver in the end, and not to the pool."""
        (<Lease>lease).home = None

    cdef Handle new_block(self, uint64_t size, ze_memory_type_t memory_type):
        """Allocate a block and count it as in use, trying ever harder to find room."""
        if self.idle > max(self.peak, IDLE_ALLOWANCE):
            self.drop_idle()
        for attempt in range(3):
            if attempt == 2:
                gc.collect()
            if attempt:
                self.release()
            if self.in_use + self.idle + size > self.byte_limit:
                call, result = "the memory pool", "ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY"
                continue
            # Counted first, as other threads run during the allocation.
            self.in_use += size
            try:
                return self.context.allocate(
                    memory_type, self.device, size, ALIGNMENT, self.large_buffers
                )
            except BaseException as error:
                self.in_use -= size
                if not isinstance(error, OutOfMemoryError):
                    raise
                call, result = error.call, error.result
        limit = "" if self.limit is None else f", and its limit is {self.limit}"
        raise OutOfMemoryError(
            call, result,
            f"no room for {size} bytes on {self.device.name}; "
            f"the engine's pool has {self.in_use} bytes in use{limit}",
        )

    def __repr__(self):
        return f"<MemoryPool with {self.in_use} bytes in use, {self.idle} idle, limit {self.limit}>"


cdef int refuse(MemoryPool pool, uint64_t nbytes) except -1:
    fits = any([nbytes <= memory.size for memory in pool.device.memory])
    advice = "; Engine(large_buffers=True) lifts that limit" if fits else ""
    raise ValueError(
        f"cannot allocate {nbytes} bytes: {pool.device.name} allows "
        f"{pool.largest_block} bytes an allocation{'' if pool.large_buffers else advice}"
    )
