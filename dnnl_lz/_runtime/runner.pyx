"""The base class of primitives: checks a call's arguments, then appends the plan's launches."""

cimport cython
from cpython.list cimport PyList_GetItem
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t, uintptr_t

from dnnl_lz._runtime.built_plan cimport BuiltPlan, build_plan
from dnnl_lz._runtime.memory cimport Memory, new_memory
from dnnl_lz._runtime.pool cimport MemoryPool
from dnnl_lz._runtime.stream cimport Stream
from dnnl_lz.ze._api cimport ZE_MEMORY_TYPE_DEVICE, lz_now_ns
from dnnl_lz.ze._calls cimport References, new_references, refer
from dnnl_lz.ze._command_list cimport CommandList
from dnnl_lz.ze._core cimport NEVER, Handle, is_live, live, require

import functools
import sys
from collections import namedtuple
from types import MappingProxyType

from dnnl_lz._kernels import plan
from dnnl_lz._runtime import notes
from dnnl_lz._runtime.overlap import shares_bytes
from dnnl_lz._runtime.reversed_view import NOT_FOR_KERNELS, ReversedView
from dnnl_lz._runtime.variant import variant_of

cdef uintptr_t ALIGNMENT_MASK = plan.ALIGNMENT - 1
cdef object new_tuple = tuple.__new__


@functools.cache
def _outputs_type(names):
    outputs = namedtuple("Outputs", names)
    outputs.__doc__ = "The outputs of a one-shot call, one attribute each."
    return outputs


@cython.final
cdef class Slot:
    """One Memory that a primitive takes: an argument, or an item of one that is a list."""

    cdef str name
    cdef str role          # what errors call it
    cdef object desc
    cdef object key        # of the descriptor, which compares faster
    cdef object accepted   # the last descriptor found equal, which the next call often has again
    cdef uint64_t nbytes
    cdef Py_ssize_t index  # in its list
    cdef Py_ssize_t items  # in its list, or -1 if the argument is a single Memory
    cdef bint is_output
    cdef bint is_optional  # in a one-shot call


cdef int add_slots(References slots, str name, descs, bint is_output, bint is_optional) except -1:
    cdef Slot slot
    cdef bint is_list = isinstance(descs, tuple)
    for index, desc in enumerate(descs if is_list else (descs,)):
        slot = Slot.__new__(Slot)
        slot.name, slot.role = sys.intern(name), f"{name}[{index}]" if is_list else name
        slot.desc, slot.key, slot.nbytes = desc, desc._key, desc.nbytes
        slot.index, slot.items = index, len(descs) if is_list else -1
        slot.is_output, slot.is_optional = is_output, is_optional
        refer(slots, slot)
    return 0


cdef class Runner:
    """What every primitive does once it has a plan. dnnl_lz._kernels.plan describes the contract.

    Calling a primitive runs it once, after the engine's earlier work. It waits for the end only if
    an argument shares its bytes with host code, such as a NumPy array.
    Outputs that are not given are allocated, and the result has one attribute per output.
    """

    cdef Stream stream
    cdef MemoryPool pool
    cdef References slots  # inputs, then outputs
    cdef Py_ssize_t first_output
    cdef frozenset names
    cdef frozenset in_place
    cdef object outputs_type
    cdef BuiltPlan aligned, unaligned
    cdef object planner, aligned_plan
    cdef tuple given  # to the constructor, until it has checked them
    cdef readonly tuple _variant
    cdef readonly object engine
    """The Engine that it runs on, or None if it is only planned."""
    cdef readonly object inputs
    """The MemoryDesc of each input by name; a tuple of them for an input that takes a list."""
    cdef readonly object outputs
    """The MemoryDesc of each output by name."""

    # A matrix primitive's count of operations, for profiles.
    _flops = 0

    def __cinit__(self, *arguments, **options):
        self.given = arguments, options

    def __init__(self, planner, inputs, outputs, in_place=(), accumulated=()):
        if self.slots is not None:
            raise TypeError("a primitive cannot be initialized twice")
        self.inputs, self.outputs = MappingProxyType(dict(inputs)), MappingProxyType(dict(outputs))
        self.names = frozenset([*inputs, *outputs])
        self.in_place = frozenset([tuple(pair) for pair in in_place])
        self.outputs_type = _outputs_type(tuple(outputs))
        self.slots = new_references()
        for name, descs in self.inputs.items():
            add_slots(self.slots, name, descs, False, False)
        self.first_output = self.slots.count
        for name, descs in self.outputs.items():
            add_slots(self.slots, name, descs, True, name not in accumulated)
        self.planner, self.aligned_plan = planner, planner(aligned=True)
        self._variant, self.given = variant_of(type(self), *self.given), None

    def _build(self, engine, started):
        """Make it ready to run on `engine`. Profiles show its creation from the time `started`."""
        cdef Stream stream = <Stream?>engine._stream
        stream.check_alive()
        cdef BuiltPlan built = build(self, engine, self.plan, True, started)
        # Another thread may have built it meanwhile.
        if self.engine is engine:
            return
        if self.engine is not None:
            raise ValueError(f"this {type(self).__name__} belongs to another engine")
        self.engine, self.stream, self.pool = engine, stream, engine._pool
        self.aligned = built

    @property
    def plan(self):
        """Its launches, for arguments that are aligned to 16 bytes."""
        if self.aligned_plan is None:
            raise TypeError(f"this {type(self).__name__} was not initialized")
        return self.aligned_plan

    @property
    def implementation(self):
        """The readable name of the kernels that were chosen."""
        return self.plan.implementation

    def _unaligned_plan(self):
        return self.planner(aligned=False)

    def _built_plan(self, bint aligned):
        """The BuiltPlan for arguments that are aligned, or not."""
        check_ready(self)
        if not aligned and self.unaligned is None:
            started = lz_now_ns()
            self.unaligned = build(self, self.engine, self._unaligned_plan(), False, started)
        return self.aligned if aligned else self.unaligned

    def append(self, commands, /, *unnamed, **arguments):
        """Record this primitive in the open list `commands`, with every input and output by name.

        It runs after all earlier commands of the list. If an argument is wrong, nothing is
        recorded.
        """
        cdef Handle scratch = None
        check_ready(self)
        cdef CommandList recording = usable_list(self, commands)
        if unnamed:
            refuse_unnamed(self, "append(commands, ", [*self.inputs, *self.outputs])
        cdef References handles = new_references()
        cdef References memories = gather(self, arguments, False, handles)
        cdef BuiltPlan built = choose_plan(self, memories, handles)
        recording.lock.acquire()
        try:
            if built.scratch_bytes:
                scratch = recording.scratch
                if scratch is None or scratch.nbytes < built.scratch_bytes:
                    scratch = self.pool.lease(built.scratch_bytes, ZE_MEMORY_TYPE_DEVICE)
                    recording.scratch = scratch
                refer(handles, scratch)
            launch(self, built, recording, memories, scratch, handles)
        finally:
            recording.lock.release()

    def __call__(self, *unnamed, **arguments):
        cdef Handle scratch = None
        cdef Py_ssize_t i
        cdef bint host_shares = False
        check_ready(self)
        if unnamed:
            refuse_unnamed(self, "primitive(", list(self.inputs))
        cdef References leases = new_references()
        cdef References memories = gather(self, arguments, True, leases)
        cdef BuiltPlan built = choose_plan(self, memories, leases)
        # Holding blocks in place of leases lets the pool reuse them at once, in the engine's order.
        cdef References handles = new_references()
        for i in range(memories.count):
            host_shares |= (<Handle>leases.items[i]).host_shares
            if is_reusable(<Memory>memories.items[i]):
                refer(handles, (<Handle>leases.items[i]).parent)
            else:
                refer(handles, <Handle>leases.items[i])
        if built.scratch_bytes:
            scratch = self.pool.lease(built.scratch_bytes, ZE_MEMORY_TYPE_DEVICE)
            refer(handles, scratch.parent)
        self.stream.lock.acquire()
        try:
            launch(self, built, self.stream.begin_direct(), memories, scratch, handles)
        finally:
            self.stream.lock.release()
        if host_shares:
            self.stream.direct_timeline().wait(NEVER)
        return new_tuple(self.outputs_type, output_values(self, memories))


cdef inline int check_ready(Runner runner) except -1:
    if runner.aligned is None:
        raise TypeError(
            f"this {type(runner).__name__} is only planned, for {runner.plan.target.architecture}; "
            "build(engine, [primitive]) makes it ready to run"
        )
    return runner.stream.check_alive()


cdef inline bint is_reusable(Memory memory) noexcept:
    return memory.pooled and memory.memory_type == ZE_MEMORY_TYPE_DEVICE


cdef inline Slot slot_at(Runner runner, Py_ssize_t index):
    return <Slot>runner.slots.items[index]


cdef BuiltPlan build(Runner runner, engine, launches, bint aligned, started):
    cdef Py_ssize_t number
    numbers = {}
    for number in range(runner.slots.count):
        slot = slot_at(runner, number)
        numbers[slot.name, None if slot.items < 0 else slot.index] = number
    origin = notes.Origin(runner, launches, aligned)
    built = build_plan(engine, origin, numbers)
    notes.note_creation(origin, started)
    return built


cdef CommandList usable_list(Runner runner, commands):
    if type(commands) is not CommandList:
        require("commands", commands, CommandList)
    cdef CommandList recording = <CommandList>commands
    cdef Handle handle = recording.open_handle("commands"), own = live(runner.stream.immediate)
    if handle.context != own.context or handle.device != own.device:
        raise ValueError("commands belongs to another engine; use this engine's record()")
    if not recording.runs_kernels:
        raise ValueError("commands is for a queue group that cannot run kernels")
    return recording


cdef References gather(Runner runner, dict arguments, bint allocate, References handles):
    """The checked Memory of each slot. Their handles go to `handles`."""
    cdef Slot slot
    cdef Py_ssize_t i, names_found = 0
    cdef References memories = new_references()
    given = None
    for i in range(runner.slots.count):
        slot = slot_at(runner, i)
        if slot.index == 0:
            given = arguments.get(slot.name)
            names_found += given is not None
        if given is None:
            if not (allocate and slot.is_optional):
                check_names(runner, arguments)
                refuse_missing(runner, slot, allocate)
            refer(memories, None)
            refer(handles, None)
            continue
        value = given if slot.items < 0 else item_of(slot, given)
        check_memory(runner, slot, value)
        refer(memories, value)
        refer(handles, (<Memory>value)._handle)
    if names_found != len(arguments):
        check_names(runner, arguments)
    check_overlaps(runner, memories)
    if allocate:
        allocate_missing(runner, memories, handles)
    return memories


cdef int allocate_missing(Runner runner, References memories, References handles) except -1:
    cdef Py_ssize_t i
    for i in range(runner.first_output, memories.count):
        if memories.items[i] == <PyObject *>None:
            slot = slot_at(runner, i)
            memory = new_memory(
                runner.engine, runner.pool, slot.desc, slot.nbytes, ZE_MEMORY_TYPE_DEVICE
            )
            memories.replace(i, memory)
            handles.replace(i, memory._handle)
    return 0


cdef str expectation(Runner runner):
    inputs, outputs = ", ".join(runner.inputs), ", ".join(runner.outputs)
    return f"this {type(runner).__name__} reads {inputs} and writes {outputs}"


cdef int check_names(Runner runner, dict arguments) except -1:
    for name in arguments:
        if name not in runner.names:
            raise TypeError(f"{name!r} is not an argument; {expectation(runner)}")
    return 0


cdef int refuse_unnamed(Runner runner, str start, list names) except -1:
    example = ", ".join([f"{name}=..." for name in names])
    raise TypeError(f"tensors are passed by name, as in {start}{example}); {expectation(runner)}")


cdef int refuse_missing(Runner runner, Slot slot, bint allocate) except -1:
    if allocate and slot.is_output:
        raise TypeError(f"{slot.name} must be given, as its old contents are part of the result")
    raise TypeError(f"{slot.name} is missing; {expectation(runner)}")


cdef object item_of(Slot slot, value):
    if type(value) is list and len(<list>value) == slot.items:
        return <object>PyList_GetItem(value, slot.index)
    if not isinstance(value, (list, tuple)):
        raise TypeError(
            f"{slot.name} must be a list of {slot.items} Memory objects; got {type(value).__name__}"
        )
    if len(value) != slot.items:
        raise ValueError(f"{slot.name} must have {slot.items} items; got {len(value)}")
    return value[slot.index]


cdef int check_memory(Runner runner, Slot slot, value) except -1:
    if type(value) is not Memory:
        if type(value) is ReversedView:
            raise TypeError(f"{slot.role} {NOT_FOR_KERNELS}")
        raise TypeError(
            f"{slot.role} must be a Memory, as from engine.from_numpy() or engine.empty(); "
            f"got {type(value).__name__}"
        )
    cdef Memory memory = <Memory>value
    if memory.desc is not slot.accepted and memory.desc is not None:
        if memory.desc is not slot.desc and memory.desc._key != slot.key:
            refuse_descriptor(slot.role, memory.desc, slot.desc)
        slot.accepted = memory.desc
    if not is_live(memory):
        live(memory, slot.role)
    if memory.engine is not runner.engine:
        raise ValueError(f"{slot.role} belongs to another engine than the primitive")
    if slot.is_output and memory.readonly:
        raise ValueError(f"{slot.role} is read-only")
    return 0


cdef int refuse_descriptor(str role, given, needed) except -1:
    if given.shape != needed.shape:
        raise ValueError(f"{role} has shape {given.shape}, but must have {needed.shape}")
    if given.dtype != needed.dtype:
        raise TypeError(f"{role} has dtype {given.dtype}, but must have {needed.dtype}")
    given, needed = [desc.layout or f"strides={desc.strides}" for desc in (given, needed)]
    raise ValueError(f"{role} has layout {given}, but must have {needed}")


cdef int check_overlaps(Runner runner, References memories) except -1:
    cdef Memory output, other
    cdef Py_ssize_t i, j
    for i in range(runner.first_output, memories.count):
        output = <Memory>memories.items[i]
        if output is None:
            continue
        for j in range(i):
            other = <Memory>memories.items[j]
            if (
                other is not None
                and output.start < other.start + other.size
                and other.start < output.start + output.size
            ):
                check_pair(runner, slot_at(runner, i), output, slot_at(runner, j), other)
    return 0


cdef int check_pair(Runner runner, Slot slot, Memory output, Slot peer, Memory other) except -1:
    """Refuse an output whose bytes lie among another argument's, unless that is harmless."""
    cdef bint may_be_same = (slot.name, peer.name) in runner.in_place
    if may_be_same and output.start == other.start and slot.key == peer.key:
        return 0
    if shares_bytes(slot.desc, peer.desc, other.start - output.start):
        need = "be apart, or the very same tensor" if may_be_same else "be apart"
        raise ValueError(f"{slot.role} overlaps {peer.role}; they must {need}")
    return 0


cdef BuiltPlan choose_plan(Runner runner, References memories, References handles):
    cdef Memory memory
    cdef Handle block
    cdef uintptr_t start, end
    cdef Py_ssize_t i
    for i in range(memories.count):
        memory, block = <Memory>memories.items[i], <Handle>handles.items[i]
        start = <uintptr_t>memory.start
        end = (start + memory.size + ALIGNMENT_MASK) & ~ALIGNMENT_MASK
        if start & ALIGNMENT_MASK or end > <uintptr_t>block.pointer + block.nbytes:
            return runner._built_plan(False)
    return runner.aligned


cdef int launch(
    Runner runner, BuiltPlan built, CommandList commands, References memories, Handle scratch,
    References handles,
) except -1:
    cdef Py_ssize_t i, count = memories.count
    cdef char **addresses = <char **>PyMem_Malloc((count + 1) * sizeof(char *))
    if addresses == NULL:
        raise MemoryError()
    for i in range(count):
        addresses[i] = (<Memory>memories.items[i]).start
    addresses[count] = NULL if scratch is None else <char *>scratch.pointer
    try:
        return built.append(commands, addresses, handles)
    finally:
        PyMem_Free(addresses)


cdef list output_values(Runner runner, References memories):
    cdef Py_ssize_t i, j
    cdef list values = []
    for i in range(runner.first_output, memories.count):
        slot = slot_at(runner, i)
        if slot.items < 0:
            values.append(<Memory>memories.items[i])
        elif slot.index == 0:
            values.append([<Memory>memories.items[j] for j in range(i, i + slot.items)])
    return values
