"""A Plan with its kernels built, so that running it only sets pointers and launches."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport uint32_t, uintptr_t
from libc.string cimport memcpy

from dnnl_lz.ze._calls cimport References, new_references, refer
from dnnl_lz.ze._context cimport Region
from dnnl_lz.ze._core cimport Handle, live, to_triple
from dnnl_lz.ze._module cimport Argument, Kernel, set_bytes, set_word
from dnnl_lz.ze._recorder cimport LAUNCH, Command, configure

import numpy as np

from dnnl_lz._kernels import plan as planned

cdef enum:
    MAX_ARGUMENTS = 128


@cython.final
cdef class Step:
    """One launch, with a kernel handle of its own on which all but the pointers are set."""

    def __dealloc__(self):
        PyMem_Free(self.pointers)


@cython.final
cdef class BuiltPlan:
    cdef int append(
        self, Recorder commands, char **addresses, References handles, layer=None
    ) except -1:
        """Append every launch on the memory at `addresses`, which `handles` keep alive.

        Needs the list's lock, as commands between the launches could spoil the scratch memory.
        """
        cdef Command command
        cdef Argument arguments[MAX_ARGUMENTS]
        cdef const Pointer *pointer
        cdef Step step
        cdef Py_ssize_t i, position
        command.kind, command.ordered, command.arguments = LAUNCH, True, arguments
        command.group_size[0] = 0
        for i in range(self.handles.count):
            refer(handles, <object>self.handles.items[i])
        for position in range(self.steps.count):
            step = <Step>self.steps.items[position]
            for i in range(step.count):
                pointer = &step.pointers[i]
                arguments[i].index = pointer.index
                set_word(
                    &arguments[i], <uintptr_t>addresses[pointer.slot] + pointer.offset,
                    sizeof(void *),
                )
            command.target, command.argument_count = step.kernel.pointer, step.count
            memcpy(command.groups, step.groups, sizeof(step.groups))
            label = step.label if layer is None else (*step.label, layer)
            commands.append(&command, handles, label, None, None)
        return 0


cdef BuiltPlan build_plan(engine, origin, dict slots):
    """Build the plan of `origin`. `slots` numbers the primitive's memories by (name, index)."""
    plan = origin.plan
    cdef BuiltPlan built = BuiltPlan.__new__(BuiltPlan)
    built.plan = plan
    built.scratch_bytes = plan.scratch_bytes
    built.moved_bytes = sum([launch.nbytes for launch in plan.launches])
    built.steps, built.handles = new_references(), new_references()
    for position, launch in enumerate(plan.launches):
        step = build_step(engine, launch, slots, built.handles)
        if step is not None:
            step.label = origin, position
            refer(built.steps, step)
    for position in range(built.handles.count):
        built.table_bytes += (<Handle>built.handles.items[position]).nbytes
    return built


cdef Step build_step(engine, launch, dict slots, References handles):
    cdef uint32_t group_size[3]
    cdef Argument arguments[MAX_ARGUMENTS]
    cdef Py_ssize_t index, fixed = 0
    cdef Step step = Step.__new__(Step)
    cdef Kernel kernel = engine._modules.shipped(launch, engine._target)
    step.kernel = live(kernel)
    to_triple("groups", launch.groups, 0, 1, step.groups)
    to_triple("group_size", launch.group_size, 1, 1, group_size)
    if not kernel.check_grid(step.groups, group_size):
        return None
    if not len(launch.args) == kernel.arity <= MAX_ARGUMENTS:
        raise TypeError(f"the plan gives {len(launch.args)} arguments to {kernel!r}")
    step.pointers = <Pointer *>PyMem_Malloc(kernel.arity * sizeof(Pointer))
    if step.pointers == NULL:
        raise MemoryError()

    for index, value in enumerate(launch.args):
        parameter = kernel.parameters[index]
        size = len(value) if isinstance(value, bytes) else None
        if size != (None if parameter.kind in ("pointer", "local") else parameter.size):
            raise TypeError(f"the plan gives {value!r} as argument {index} of {kernel!r}")
        if isinstance(value, (planned.Argument, planned.Scratch)):
            is_scratch = isinstance(value, planned.Scratch)
            slot = len(slots) if is_scratch else slots[value.name, value.index]
            step.pointers[step.count] = Pointer(index, slot, value.offset)
            step.count += 1
        else:
            arguments[fixed].index = index
            fix_argument(engine, value, &arguments[fixed], handles)
            fixed += 1
    configure(step.kernel, group_size, arguments, fixed)
    refer(handles, step.kernel)
    return step


cdef int fix_argument(engine, value, Argument *argument, References handles) except -1:
    """Fill in an argument that is the same in every run."""
    cdef Region table
    set_word(argument, 0, sizeof(void *))
    if value is None:
        argument.value = NULL
    elif isinstance(value, planned.Local):
        argument.value, argument.size = NULL, value.nbytes
    elif isinstance(value, planned.Table):
        table = engine.from_numpy(np.frombuffer(value.data, np.uint8))
        argument.storage = <uintptr_t>table.start + value.offset
        refer(handles, table._handle)
    else:
        set_bytes(argument, value)
    return 0
