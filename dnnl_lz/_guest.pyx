"""Running primitives as the guest of a framework, on its tensors and in its order of work."""

cimport cython
from libc.stdint cimport uintptr_t

from dnnl_lz._built_plan cimport BuiltPlan
from dnnl_lz._stream cimport Stream
from dnnl_lz.ze._calls cimport References, new_references, refer
from dnnl_lz.ze._command_list cimport CommandList
from dnnl_lz.ze._core cimport KERNEL, Handle, holder_of
from dnnl_lz.ze._recorder cimport get_observer

from dnnl_lz import plan

cdef enum:
    MAX_TENSORS = 16
    MAX_HELD = 4096

cdef uintptr_t ALIGNMENT_MASK = plan.ALIGNMENT - 1


@cython.final
cdef class Guest:
    """Guest(engine, allocate, cuda_stream=None)

    With a `cuda_stream`, it launches there and never waits; the framework's allocator must order
    the reuse of memory on that stream. Without one, it waits for each primitive's end.
    ``allocate(nbytes)`` returns a tensor for temporary values.
    """

    cdef Stream stream
    cdef object allocate
    cdef CommandList tracked, untracked
    cdef set resident

    def __cinit__(self, engine, allocate, cuda_stream=None):
        self.stream, self.allocate, self.resident = engine._stream, allocate, set()
        if cuda_stream is not None:
            self.tracked, self.untracked = [
                CommandList(engine.context, engine.device, immediate=True, _cuda_stream=cuda_stream)
                for _ in range(2)
            ]
            # Tracking takes events, which would break the framework's capture of a CUDA graph.
            self.untracked.timeline = None

    def run(self, primitive, list tensors not None):
        """Run `primitive`, with a tensor for each input and then each output, none of them empty.

        All that is asked of a tensor is `data_ptr()`. The caller vouches for its descriptor.
        """
        cdef char *addresses[MAX_TENSORS + 1]
        cdef uintptr_t address, low_bits = 0
        cdef Py_ssize_t i, count = len(tensors)
        if count > MAX_TENSORS:
            raise ValueError(f"a guest takes up to {MAX_TENSORS} tensors; got {count}")
        for i in range(count):
            address = tensors[i].data_ptr()
            if not address:
                raise ValueError(f"argument {i} of {primitive!r} has no memory")
            addresses[i] = <char *>address
            low_bits |= address & ALIGNMENT_MASK
        # An aligned read past a tensor's end stays within the page of its last element.
        cdef BuiltPlan built = primitive._built_plan(low_bits == 0)
        scratch = None
        if built.scratch_bytes:
            scratch = self.allocate(built.scratch_bytes)
            addresses[count] = <char *><uintptr_t>scratch.data_ptr()
        if self.untracked is None:
            self.run_and_wait(built, addresses, (tensors, scratch))
        elif get_observer() is not None:
            built.append(self.tracked, addresses, new_references())
        else:
            built.append(self.untracked, addresses, new_references())
            self.shed_kernels()

    cdef int run_and_wait(self, BuiltPlan built, char **addresses, owner) except -1:
        # The work holds the tensors, in case Ctrl-C ends the wait.
        cdef References handles = new_references()
        refer(handles, holder_of(owner))
        with self.stream:
            built.append(self.stream.begin_direct(), addresses, handles)
        self.stream.synchronize()
        return 0

    cdef int shed_kernels(self) except -1:
        """Nothing tells when launches end, or a captured graph dies, so their code stays loaded."""
        cdef Handle handle
        if len(self.untracked.holdings.handles) > MAX_HELD:
            for handle in self.untracked.holdings.take():
                self.resident.add(handle.parent if handle.kind == KERNEL else handle)
        return 0
