"""Running primitives as the guest of a framework, on its tensors and in its order of work."""

cimport cython
from libc.stdint cimport uint64_t, uintptr_t

from dnnl_lz._runtime.built_plan cimport BuiltPlan
from dnnl_lz._runtime.host_threads cimport HostThreads, Rest
from dnnl_lz._runtime.stream cimport Stream
from dnnl_lz.ze cimport _api as ze
from dnnl_lz.ze._calls cimport References, new_references, refer
from dnnl_lz.ze._command_list cimport CommandList
from dnnl_lz.ze._core cimport KERNEL, NEVER, Handle, check, holder_of, live
from dnnl_lz.ze._queue cimport CommandQueue
from dnnl_lz.ze._recorder cimport BARRIER, Command, get_observer
from dnnl_lz.ze._timeline cimport Timeline, hold

from dnnl_lz._kernels import plan
from dnnl_lz._runtime.notes import note_storages

cdef extern from "<sys/mman.h>" nogil:
    enum:
        MADV_HUGEPAGE
    int madvise(void *start, size_t length, int advice)

cdef enum:
    HUGE_PAGE = 2 << 20
    HUGE_BYTES = 4 << 20
    MAX_TENSORS = 16
    LONG_BYTES = 512 << 10
    MAX_HELD = 4096
    MAX_TABLE_BYTES = 32 << 20
    # What CUDA keeps for each launch of a graph.
    NODE_BYTES = 4 << 10

cdef uintptr_t ALIGNMENT_MASK = plan.ALIGNMENT - 1

cdef object watcher = None, flag = None
cdef dict flags = {}


def set_watcher(function, dict namespace not None, str name):
    """While a profile runs, or ``namespace[name]`` is True, tell the framework of each primitive.

    ``function(guest, primitive, tensors, layer)`` then stands in for `run`, and calls `launch`.
    """
    global watcher, flags, flag
    watcher, flags, flag = function, namespace, name


def is_observed():
    """Whether a profile or a log follows the device's commands."""
    return get_observer() is not None


cpdef void ask_for_huge_pages(uintptr_t output, size_t nbytes) noexcept:
    """A large new tensor has no pages yet, and small ones take longer to get than to fill."""
    cdef size_t skipped = -output % HUGE_PAGE
    if nbytes >= HUGE_BYTES:
        nbytes = (nbytes - skipped) // HUGE_PAGE * HUGE_PAGE
        madvise(<void *>(output + skipped), nbytes, MADV_HUGEPAGE)


cdef BuiltPlan bind(primitive, list tensors, char **addresses):
    """Fill in the `addresses` of `tensors`, and return the plan that suits their alignment."""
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
    return primitive._built_plan(low_bits == 0)


@cython.final
cdef class Scratch:
    """Scratch(address, nbytes): temporary memory that the caller of `Guest.run` has at hand."""

    cdef readonly uintptr_t address
    cdef readonly size_t nbytes

    def __cinit__(self, uintptr_t address, size_t nbytes):
        self.address, self.nbytes = address, nbytes


@cython.final
cdef class Guest:
    """Guest(engine, allocate, cuda_stream=None, is_capturing=None, *, sycl_queue, threads)

    With a `cuda_stream`, or a SharedQueue as `sycl_queue`, it launches in that order and does not
    wait; the framework's allocator must order the reuse of memory there. Without either, it waits
    for each primitive's end, in the place of the framework's HostThreads `threads`.
    ``allocate(nbytes)`` returns a tensor for temporary values. ``is_capturing()`` tells whether
    launches go to a CUDA graph, whose tables must be kept for ever. By default any launch may.
    """

    cdef Stream stream
    cdef object context, allocate, is_capturing, sycl_queue
    cdef HostThreads threads
    cdef CommandList tracked, untracked
    cdef CommandQueue queue
    cdef set resident
    cdef uint64_t table_bytes  # that `untracked` holds

    def __cinit__(
        self, engine, allocate, cuda_stream=None, is_capturing=None, *, sycl_queue=None,
        HostThreads threads=None,
    ):
        self.stream, self.allocate, self.resident = engine._stream, allocate, set()
        self.is_capturing, self.sycl_queue = is_capturing, sycl_queue
        self.threads = threads or HostThreads(None, int)
        if cuda_stream is not None:
            self.tracked, self.untracked = [
                CommandList(engine.context, engine.device, immediate=True, _cuda_stream=cuda_stream)
                for _ in range(2)
            ]
            # Tracking takes events, which would break the framework's capture of a CUDA graph.
            self.untracked.timeline = None
            self.context = engine.context
            self.queue = CommandQueue(engine.context, engine.device, _cuda_stream=cuda_stream)

    def run(self, primitive, list tensors not None, layer=None):
        """Run `primitive`, with a tensor for each input and then each output, none of them empty.

        All that is asked of a tensor is `data_ptr()`. The caller vouches for its descriptor.
        A Scratch may follow them, which spares an allocation if it is large enough.
        Profiles show it as the work of `layer`, by default of whichever the watcher names.
        """
        if watcher is not None and (get_observer() is not None or flags.get(flag) is True):
            watcher(self, primitive, tensors, layer)
        else:
            self.start(primitive, tensors, None)

    def launch(self, primitive, list tensors not None, layer):
        """The rest of `run`, for the watcher."""
        self.start(primitive, tensors, layer or None)

    def record(self, steps, uintptr_t scratch, size_t scratch_bytes):
        """A closed list of `steps`, each a primitive and its tensors as for `run`.

        None if it has no CUDA stream to `replay` on, or a step needs more than `scratch_bytes`.
        """
        cdef char *addresses[MAX_TENSORS + 1]
        cdef BuiltPlan built
        if self.queue is None:
            return None
        cdef CommandList commands = CommandList(self.context, self.queue.device)
        for primitive, tensors in steps:
            built = bind(primitive, tensors, addresses)
            if built.scratch_bytes > scratch_bytes:
                return None
            addresses[len(tensors)] = <char *>scratch
            built.append(commands, addresses, new_references())
        commands.close()
        # Counted once, so that lists which stay in use never make the host wait.
        self.table_bytes += NODE_BYTES * len(commands.journal.labels)
        return commands

    def replay(self, CommandList commands not None):
        """Start a list that `record` gave. Neither profiles nor a CUDA graph may be recording."""
        cdef Handle queue = live(self.queue, "queue"), handle = live(commands, "commands")
        cdef Py_ssize_t held = len(self.untracked.holdings.handles)
        hold(self.untracked.holdings, handle)
        # Past the queue's own bookkeeping, which would wait for the list's last run.
        check(ze.zeCommandQueueExecuteCommandLists(
            queue.api, queue.pointer, 1, <ze.ze_command_list_handle_t *>&handle.pointer, NULL
        ))
        self.account(held, 0)

    cdef int start(self, primitive, list tensors, layer) except -1:
        cdef char *addresses[MAX_TENSORS + 1]
        cdef Scratch lent = None
        if tensors and type(tensors[-1]) is Scratch:
            lent, tensors = tensors[-1], tensors[:-1]
        cdef Py_ssize_t i, count = len(tensors)
        cdef BuiltPlan built = bind(primitive, tensors, addresses)
        scratch = None
        if lent is not None and built.scratch_bytes <= lent.nbytes:
            addresses[count] = <char *>lent.address
        elif built.scratch_bytes:
            scratch = self.allocate(built.scratch_bytes)
            addresses[count] = <char *><uintptr_t>scratch.data_ptr()
        if get_observer() is not None:
            note_storages([*tensors, scratch])
        if self.sycl_queue is not None:
            with self.sycl_queue.turn() as commands:
                built.append(<CommandList?>commands, addresses, new_references(), layer)
        elif self.untracked is None:
            if built.moved_bytes >= HUGE_BYTES:
                outputs = primitive.outputs.values()
                for i, desc in enumerate(outputs, count - len(outputs)):
                    ask_for_huge_pages(<uintptr_t>addresses[i], desc.nbytes * desc.is_dense)
            self.run_and_wait(built, addresses, (tensors, scratch), layer)
        elif get_observer() is not None:
            built.append(self.tracked, addresses, new_references(), layer)
        else:
            self.run_untracked(built, addresses)
        return 0

    cdef int run_and_wait(self, BuiltPlan built, char **addresses, owner, layer) except -1:
        # The work holds the tensors, in case Ctrl-C ends the wait.
        cdef References handles = new_references()
        cdef Rest rest
        refer(handles, holder_of(owner))
        self.threads.begin(&rest, built.moved_bytes >= LONG_BYTES, True)
        try:
            with self.stream:
                self.run_here(built, addresses, handles, layer)
            self.stream.synchronize()
        finally:
            self.threads.end(&rest)
        return 0

    cdef int run_here(
        self, BuiltPlan built, char **addresses, References handles, layer
    ) except -1:
        """On this thread, which so keeps its core, as the framework's others keep theirs."""
        cdef CommandList commands = self.stream.begin_direct()
        cdef Timeline timeline = commands.timeline
        self.threads.hold_work()
        try:
            built.append(commands, addresses, handles, layer)
            timeline.seal(NEVER)
        finally:
            with nogil:
                self.threads.run_held_work()
        return 0

    cdef int run_untracked(self, BuiltPlan built, char **addresses) except -1:
        cdef Py_ssize_t i, held = len(self.untracked.holdings.handles)
        built.append(self.untracked, addresses, new_references())
        if built.table_bytes and self.may_be_captured():
            for i in range(built.handles.count):
                self.stay_loaded(<Handle>built.handles.items[i])
        return self.account(held, built.table_bytes)

    cdef int account(self, Py_ssize_t held, uint64_t nbytes) except -1:
        """For work of `nbytes`, if it has added to the handles that were `held` before it."""
        if len(self.untracked.holdings.handles) > held:
            self.table_bytes += nbytes
            if held > MAX_HELD or self.table_bytes > MAX_TABLE_BYTES:
                self.shed()
        return 0

    cdef bint may_be_captured(self) except -1:
        return self.is_capturing is None or self.is_capturing()

    cdef int stay_loaded(self, Handle handle) except -1:
        self.resident.add(handle.parent if handle.kind == KERNEL else handle)
        return 0

    cdef int shed(self) except -1:
        """Let go of kernels and tables. Nothing tells when a graph dies, so their code stays."""
        cdef Handle handle
        cdef References tables = new_references()
        cdef Command barrier
        cdef bint keep_tables = self.may_be_captured()
        self.table_bytes = 0
        for handle in self.untracked.holdings.take():
            if handle.kind == KERNEL or keep_tables:
                self.stay_loaded(handle)
            else:
                refer(tables, handle)
        if tables.count:
            # The barrier holds them until the launches before it have ended.
            barrier.kind, barrier.ordered = BARRIER, False
            self.tracked.append(&barrier, tables, None, None, None)
            self.tracked.synchronize()
        return 0
