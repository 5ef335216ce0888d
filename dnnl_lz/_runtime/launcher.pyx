"""Launching a user's kernel at once, in an engine's order."""

cimport cython

from dnnl_lz._runtime.memory cimport Memory
from dnnl_lz._runtime.stream cimport Stream
from dnnl_lz.ze._command_list cimport launch
from dnnl_lz.ze._context cimport Region
from dnnl_lz.ze._core cimport NEVER
from dnnl_lz.ze._module cimport POINTER, Kernel

from dnnl_lz._runtime import exchange, lent_arguments, memory


@cython.final
cdef class Launcher:
    """What calling a Kernel does. The engine's modules hold it, so it does not hold the engine."""

    cdef Stream stream
    cdef object device
    cdef bint large_buffers
    cdef readonly object context

    def __cinit__(self, context, device, Stream stream not None, bint large_buffers):
        self.context, self.device, self.stream = context, device, stream
        self.large_buffers = large_buffers

    def __call__(
        self, Kernel kernel not None, groups, group_size, tuple args not None, label, nbytes, flops
    ):
        cdef Py_ssize_t index
        cdef bint must_wait = False
        cdef list values = list(args), tensors = []
        self.stream.check_alive()
        for index in range(kernel.arity if len(args) == kernel.arity else 0):
            value = args[index]
            if kernel.types[index].kind != POINTER or value is None:
                continue
            if type(value) is Memory and not self.owns(<Memory>value):
                raise ValueError(f"{role(kernel, index)} belongs to another engine than the kernel")
            if not isinstance(value, Region) and hasattr(value, "__dlpack__"):
                tensors.append(value)
                value = values[index] = self.borrow(kernel, index, value)
            if isinstance(value, Region) and (<Region>value)._handle is not None:
                must_wait |= (<Region>value)._handle.host_shares
                if (<Region>value).readonly and not kernel.parameters[index].is_const:
                    raise ValueError(f"{role(kernel, index)} is read-only; make the pointer const")
        self.stream.lock.acquire()
        try:
            commands = self.stream.begin_direct()
            launch(commands, kernel, groups, group_size, values, None, None, label, nbytes, flops)
        finally:
            self.stream.lock.release()
        if tensors and not must_wait:
            if lent_arguments.hand_back(self.context, self.device, self.stream, tensors):
                return
        if must_wait or tensors:
            self.stream.direct_timeline().wait(NEVER)

    cdef bint owns(self, Memory value) except -1:
        return value.engine is not None and value.engine._stream is self.stream

    cdef object borrow(self, Kernel kernel, Py_ssize_t index, tensor):
        name, pointee = role(kernel, index), kernel.pointees[index]
        taken = lent_arguments.take(name, pointee, self.context, self.device, self.stream, tensor)
        if not self.large_buffers:
            exchange.check_reach(self.device, taken[0])
        return memory.borrow(self, *taken)


cdef str role(Kernel kernel, Py_ssize_t index):
    return f"args[{index}] of {kernel.name}"
