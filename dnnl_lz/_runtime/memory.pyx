"""Memory: a tensor on an engine."""

cimport cython
from cpython.buffer cimport (
    PyBUF_ANY_CONTIGUOUS, PyBUF_C_CONTIGUOUS, PyBUF_F_CONTIGUOUS, PyBUF_FORMAT, PyBUF_ND,
    PyBUF_STRIDES, PyBuffer_FillInfo, PyBuffer_IsContiguous,
)
from libc.stdint cimport uint64_t, uintptr_t

from dnnl_lz.ze._api cimport ZE_MEMORY_TYPE_DEVICE
from dnnl_lz.ze._core cimport child_of, live, require

from dnnl_lz._base import checks
from dnnl_lz._runtime import (
    copy_checks, exchange, nibbles, pointees, printing, reversed_view, transfer, views,
)
from dnnl_lz.memory_desc import MemoryDesc, described
from dnnl_lz.ze._context import KIND_NAMES, free_with_a_wait

_MEMORY_TYPES = {name: memory_type for memory_type, name in KIND_NAMES.items()}
# The struct module's letters. It has none for the types of ml_dtypes.
_FORMATS = {
    "float32": b"f", "float16": b"e", "int8": b"b", "uint8": b"B", "int32": b"i", "int64": b"l",
    "bool": b"?",
}


@cython.final
cdef class Memory(Region):
    """A tensor in the memory of an engine: bytes, and the MemoryDesc that gives them meaning.

    Command lists take it wherever they take a ze.Buffer, but refuse a copy or a fill that would
    not honour its descriptor. Host and shared memory support the buffer protocol, so
    `np.asarray(memory)` waits for the engine and then shares the bytes.
    """

    def __init__(self):
        raise TypeError("get a Memory from Engine.empty() or Engine.from_numpy()")

    @property
    def shape(self):
        """The logical extents."""
        return self.desc.shape

    @property
    def dtype(self):
        """The element type, as a NumPy dtype."""
        return self.desc.dtype

    @property
    def ndim(self):
        """The number of axes."""
        return self.desc.ndim

    @property
    def size(self):
        """The number of elements."""
        return self.desc.size

    @property
    def T(self):
        """The view with the axes reversed."""
        return self.transpose()

    def transpose(self, *axes):
        """The view with the axes in this order, or else reversed."""
        return reversed_view.select(self, views.transposed(self.desc, axes))

    def reshape(self, *shape):
        """The view in `shape`, of which one extent may be -1. It never copies."""
        return reversed_view.select(self, views.reshaped(self.desc, shape))

    def __getitem__(self, index):
        return reversed_view.select(self, views.indexed(self.desc, index))

    def __setitem__(self, index, value):
        conversion().assign(writable(self)[index], value)

    def __delitem__(self, index):
        raise TypeError("elements cannot be deleted from a Memory")

    def __len__(self):
        if not self.desc.ndim:
            raise TypeError("a Memory with no axes has no length")
        return self.desc.shape[0]

    def __iter__(self):
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value):
        raise TypeError("a Memory does not compare values; search its numpy()")

    def item(self):
        """Wait for the engine's work, and give the only element as a Python number."""
        if self.desc.size != 1:
            raise ValueError(f"item() needs one element, but the shape is {self.desc.shape}")
        return self.numpy().item()

    # Without these, Python would parse the bytes of host memory as text.
    def __int__(self):
        return int(self.item())

    def __float__(self):
        return float(self.item())

    def astype(self, dtype, layout=None):
        """A dense copy of type `dtype`, converted as NumPy does. By default it keeps the layout."""
        live(self)
        return conversion().converted(self, dtype, layout)

    def copy(self, layout=None):
        """A dense copy in the same kind of memory. By default it keeps the layout."""
        return self.astype(self.desc.dtype, layout)

    def fill(self, value):
        """Set every element to the number `value`, after the engine's earlier work."""
        conversion().fill(writable(self), value)

    def _flipped(self, axes):
        """A copy with these axes reversed, in any layout."""
        live(self)
        return conversion().flipped(self, axes)

    def _fill_bytes(self, pattern):
        """Fill all its bytes: with an element, or with raw bytes, gaps too."""
        target = self._raw() if type(pattern) is bytes else self
        self.engine._stream.fill(target, pattern, live(self).host_shares)

    def _copy_bytes(self, Memory src not None):
        """Copy from a dense tensor with the same descriptor."""
        self.engine._stream.copy(self, src, "copy", live(self).host_shares or live(src).host_shares)

    def __copy__(self):
        return self.copy()

    def __deepcopy__(self, memo):
        return self.copy()

    def __reduce__(self):
        return self.engine._reduce_memory(self)

    def numpy(self):
        """Wait for the engine's work, and copy the tensor to a new array of its logical shape."""
        live(self)
        return transfer.read(self.engine._stream, self, self.desc)

    def write(self, array):
        """Copy `array`, of this shape and type, into the tensor, after the engine's earlier work.

        It returns when the copy has ended. It never touches the gaps of a view.
        """
        stream = writable(self).engine._stream
        transfer.write(stream, self, self.desc, transfer.as_array(stream, array))

    def view(self, desc, offset=0):
        """The tensor `desc` that starts `offset` bytes into this one. It keeps the bytes alive."""
        desc = described(desc)
        require("desc", desc, MemoryDesc)
        cdef Memory view = Memory.__new__(Memory)
        view.narrow(self, offset, desc.nbytes)
        if <uintptr_t>view.start % desc.itemsize:
            raise ValueError(
                f"offset {offset} does not put {desc.dtype} on a multiple of {desc.itemsize} bytes"
            )
        view.desc, view.engine, view.pooled = desc, self.engine, self.pooled
        return view

    cdef bint is_raw(self) noexcept:
        return False

    cdef int check_copy(self, dst, src, size_t nbytes) except -1:
        dst_desc, src_desc = desc_of(dst), desc_of(src)
        # Between two of them, it is dst that checks.
        if dst_desc is not None and src_desc is not None and nbytes == self.size:
            if src_desc is self.accepted or are_dense_and_equal(dst_desc, src_desc):
                self.accepted = src_desc
                return 0
        copy_checks.check_copy(dst, dst_desc, src, src_desc, nbytes)
        return 0

    cdef int check_box(self, dst, src, unit) except -1:
        copy_checks.check_box(dst, desc_of(dst), src, desc_of(src), unit)
        return 0

    cdef int check_timestamp(self) except -1:
        copy_checks.require_dense("dst", self.desc, "use a Buffer")
        return 0

    cdef object pointee_mismatch(self, pointee):
        if pointee is self.pointee:
            return None
        reason = pointees.mismatch(pointee, self.desc.dtype)
        self.pointee = None if reason else pointee
        return reason

    cdef object fill_pattern(self, pattern):
        return copy_checks.fill_pattern(self.desc, pattern)

    def __bool__(self):
        if self.desc.size != 1:
            raise ValueError(
                f"a Memory of shape {self.desc.shape} is neither true nor false; "
                "test numpy().any() or numpy().all(), or compare it with None"
            )
        return bool(self.numpy())

    def __array__(self, dtype=None, copy=None):
        # NumPy comes here only for what the buffer protocol cannot express.
        shareable = self.memory_type != ZE_MEMORY_TYPE_DEVICE and self.desc.block == 1
        return exchange.to_array(self, shareable, dtype, copy)

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """A DLPack capsule that shares the bytes, ready for the consumer's `stream`."""
        live(self)
        return exchange.to_capsule(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self):
        """DLPack's device type and number for this memory."""
        return exchange.device_of(self)

    @property
    def __cuda_array_interface__(self):
        """For memory on an NVIDIA GPU, of NumPy's own types. It waits for the engine's work."""
        return exchange.cuda_interface(self)

    @property
    def __sycl_usm_array_interface__(self):
        """For memory of an Intel GPU, of NumPy's own types. It waits for the engine's work."""
        return exchange.sycl_interface(self)

    def _lend(self, bint to_device):
        """Keep the bytes for as long as this object lives, even if it is destroyed.

        A borrower lets go while its kernels or uploads still run, and a GPU reads its host memory
        in place. Freeing waits for them, and reuse from the pool would not.
        """
        self.exported = live(self)
        self.exported.host_shares |= not to_device
        if self.pooled and self.engine.device.type != "cpu":
            (<MemoryPool>self.engine._pool).retire(self.exported)
            free_with_a_wait(self.exported.parent)

    def __getbuffer__(self, Py_buffer *buffer, int flags):
        cdef Py_buffer typed
        self.share_with_host()
        # Without a shape, the consumer asks for the raw bytes.
        if flags & PyBUF_ND:
            describe_elements(self, &typed, flags)
        elif not self.desc.is_dense:
            raise BufferError(f"{self.desc!r} has gaps or repeats, so it is no run of bytes")
        self.engine.synchronize()
        self._lend(False)
        PyBuffer_FillInfo(buffer, self, self.start, self.size, self.readonly, flags)
        if flags & PyBUF_ND:
            buffer.len, buffer.itemsize, buffer.ndim = typed.len, typed.itemsize, typed.ndim
            buffer.shape = typed.shape
            buffer.strides = typed.strides if wants(flags, PyBUF_STRIDES) else NULL
            buffer.format = typed.format if flags & PyBUF_FORMAT else NULL

    def __repr__(self):
        heading = self.describe(f"{self.desc!r} in {self.kind} memory")
        values = self._handle and printing.values_text(self.engine._stream, self, self.desc)
        return f"{heading[:-1]}\n{values}>" if values else heading


cdef Memory writable(Memory memory):
    live(memory)
    if memory.readonly:
        raise ValueError(f"this Memory of {memory.desc!r} is read-only")
    return memory


cdef object conversion():
    # The primitives are built on Memory, and load on first use.
    from dnnl_lz.primitives import _conversion

    return _conversion


cdef inline object desc_of(side):
    return (<Memory>side).desc if type(side) is Memory else None


cdef inline bint are_dense_and_equal(a, b) except -1:
    return a._dense is True and a._key == b._key and not nibbles.ends_in_half(a)


cdef inline bint wants(int flags, int request) noexcept:
    return flags & request == request


cdef int describe_elements(Memory memory, Py_buffer *typed, int flags) except -1:
    desc = memory.desc
    if desc.block != 1 or desc.dtype.name not in _FORMATS:
        raise BufferError(f"the buffer protocol cannot describe {desc!r}; use numpy()")
    for axis in range(desc.ndim):
        memory.exported_shape[axis] = desc.shape[axis]
        memory.exported_strides[axis] = desc.strides[axis] * desc.itemsize
    typed.len, typed.itemsize, typed.ndim = desc.size * desc.itemsize, desc.itemsize, desc.ndim
    typed.shape, typed.strides = memory.exported_shape, memory.exported_strides
    typed.suboffsets = NULL
    letter = _FORMATS[desc.dtype.name]
    typed.format = letter
    if wants(flags, PyBUF_C_CONTIGUOUS) or not wants(flags, PyBUF_STRIDES):
        order = b"C"
    elif wants(flags, PyBUF_F_CONTIGUOUS):
        order = b"F"
    elif wants(flags, PyBUF_ANY_CONTIGUOUS):
        order = b"A"
    else:
        return 0
    if not PyBuffer_IsContiguous(typed, ord(order)):
        raise BufferError(f"{desc!r} is not contiguous in the order that was asked for")
    return 0


cdef Memory new_memory(
    engine, MemoryPool pool, desc, uint64_t nbytes, ze_memory_type_t memory_type
):
    cdef Memory memory = Memory.__new__(Memory)
    memory._handle = pool.lease(nbytes, memory_type)
    memory.start = <char *>memory._handle.pointer
    memory.size = nbytes
    memory.memory_type = memory_type
    memory.desc, memory.engine, memory.pooled = desc, engine, True
    return memory


def allocate(engine, MemoryPool pool not None, desc, kind):
    """A new Memory from `pool`, which is that of `engine`."""
    require("desc", desc, MemoryDesc)
    memory_type = _MEMORY_TYPES[checks.choice("kind", kind, _MEMORY_TYPES)]
    return new_memory(engine, pool, desc, desc.nbytes, memory_type)


def borrow(engine, desc, uintptr_t address, kind, owner, bint readonly):
    """A Memory over another library's bytes. `owner` lives until no work needs them."""
    cdef Memory memory = Memory.__new__(Memory)
    memory._handle = child_of(live(engine.context, "context"))
    memory._handle.pointer = memory.start = <char *>address
    memory._handle.nbytes = memory.size = desc.nbytes
    memory._handle.keep = owner
    memory._handle.host_shares = kind == "host"
    memory.memory_type, memory.readonly = _MEMORY_TYPES[kind], readonly
    memory.desc, memory.engine = desc, engine
    return memory
