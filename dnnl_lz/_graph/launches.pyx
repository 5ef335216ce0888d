"""Recording a program for bare addresses, so fast that each set of them can have its own list."""

cimport cython
from libc.stdint cimport uintptr_t

from dnnl_lz._runtime.built_plan cimport BuiltPlan
from dnnl_lz._runtime.memory cimport Memory
from dnnl_lz._runtime.pool cimport MemoryPool
from dnnl_lz._runtime.stream cimport Stream
from dnnl_lz.ze._api cimport ZE_MEMORY_TYPE_DEVICE
from dnnl_lz.ze._calls cimport new_references
from dnnl_lz.ze._command_list cimport CommandList
from dnnl_lz.ze._core cimport Handle, holder_of, live
from dnnl_lz.ze._timeline cimport hold

from dnnl_lz._kernels import plan

cdef uintptr_t ALIGNMENT_MASK = plan.ALIGNMENT - 1


def is_ordinary(Memory memory not None):
    """Whether it is aligned device memory of the pool. Other code may change any other unasked."""
    cdef bint is_private = memory.pooled and not live(memory).host_shares
    cdef bint is_aligned = not <uintptr_t>memory.start & ALIGNMENT_MASK
    return is_private and is_aligned and memory.memory_type == ZE_MEMORY_TYPE_DEVICE


@cython.final
cdef class Arguments:
    """Arguments(tensors, owner=None)

    Those of one run: each is Memory of the pool, or an address that `owner` keeps valid.

    A run holds their leases, but a list only their blocks. So the pool can give the same addresses
    out again, and they stand for the same allocations for as long as the list lives.
    """

    cdef readonly tuple addresses
    cdef list leases
    cdef Handle owner

    def __cinit__(self, list tensors not None, owner=None):
        addresses, self.leases, self.owner = [], [], holder_of(owner)
        for tensor in tensors:
            if type(tensor) is Memory:
                if not (<Memory>tensor).pooled:
                    raise ValueError("a program takes no Memory that is another library's")
                self.leases.append(live(<Memory>tensor))
                tensor = <uintptr_t>(<Memory>tensor).start
            addresses.append(tensor)
        self.addresses = tuple(addresses)

    def execute(self, engine, CommandList commands not None):
        """Start a list that was recorded for these addresses."""
        cdef Stream stream = engine._stream
        cdef list handles = [*self.leases, self.owner]
        with stream:
            try:
                stream.execute(commands)
            finally:
                if commands.is_running():
                    commands.last_run.handles.extend(handles)


@cython.final
cdef class Launches:
    """Launches(engine, steps, pointers, faults, constants)

    The `steps` and `pointers` of a Program, with the Memory that is the same in every run.
    """

    cdef list calls, kept
    cdef tuple fixed
    cdef Py_ssize_t most_pointers
    cdef MemoryPool pool

    def __cinit__(self, engine, steps, pointers, Memory faults not None, constants):
        self.calls = [
            (step.primitive, step.label or None, own) for step, own in zip(steps, pointers)
        ]
        self.kept = [live(<Memory?>memory) for memory in (faults, *constants)]
        self.fixed = <uintptr_t>faults.start, 0
        self.most_pointers = max(map(len, pointers), default=0)
        self.pool = engine._pool

    def append(self, CommandList commands not None, Arguments arguments not None, slice chosen):
        """Record the `chosen` steps on a list that no other thread has."""
        cdef tuple starts = arguments.addresses + self.fixed
        cdef bytearray storage = bytearray((self.most_pointers + 1) * sizeof(char *))
        cdef char **addresses = <char **><char *>storage
        cdef uintptr_t address, offset, low_bits
        cdef Py_ssize_t i, base
        cdef BuiltPlan built
        cdef Handle handle
        cdef bint has_room = not any([start & ALIGNMENT_MASK for start in starts])
        commands.open_handle("commands")
        for handle in self.kept:
            hold(commands.holdings, handle)
        for handle in arguments.leases:
            hold(commands.holdings, handle.parent)
        for primitive, label, pointers in self.calls[chosen]:
            i, low_bits = 0, 0
            for base, offset in pointers:
                address = <uintptr_t>starts[base] + offset
                addresses[i] = <char *>address
                low_bits |= address & ALIGNMENT_MASK
                i += 1
            # An aligned read past a tensor's end stays within the page of its last element.
            built = primitive._built_plan(low_bits == 0)
            if has_room:
                addresses[i] = <char *><uintptr_t>arguments.addresses[-1]
            else:
                addresses[i] = self.spare_scratch(commands, built)
            built.append(commands, addresses, new_references(), label)

    cdef char *spare_scratch(self, CommandList commands, BuiltPlan built) except NULL:
        """Unaligned arguments take other plans than those that the arena has room for."""
        if commands.scratch is None or commands.scratch.nbytes < built.scratch_bytes:
            commands.scratch = self.pool.lease(built.scratch_bytes, ZE_MEMORY_TYPE_DEVICE)
            hold(commands.holdings, commands.scratch)
        return <char *>commands.scratch.pointer
