"""DLPack capsules: making one, and taking over what one holds."""

cimport cython
from cpython.object cimport PyObject
from cpython.pycapsule cimport (
    PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New, PyCapsule_SetName,
)
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc, free

from collections import namedtuple

from dnnl_lz._base.checks import shown
from dnnl_lz.memory_desc import MAX_RANK


cdef extern from "Python.h" nogil:
    bint Py_IsInitialized()
    # These take a borrowed pointer, as a capsule that is dying must not gain a reference.
    bint capsule_is_named "PyCapsule_IsValid"(PyObject *, const char *)
    void *capsule_pointer "PyCapsule_GetPointer"(PyObject *, const char *)
    void PyErr_Fetch(PyObject **, PyObject **, PyObject **)
    void PyErr_Restore(PyObject *, PyObject *, PyObject *)

cdef extern from "dlpack.h":
    enum:
        DL_READ_ONLY
        DL_IS_COPIED

    ctypedef struct dl_tensor:
        void *data
        int32_t device_type, device_id, ndim
        uint8_t type_code, bits
        uint16_t lanes
        int64_t *shape
        int64_t *strides
        uint64_t byte_offset

    ctypedef struct dl_legacy:
        dl_tensor tensor
        void *owner
        void (*release)(dl_legacy *) noexcept nogil

    ctypedef struct dl_versioned:
        uint32_t major, minor
        void *owner
        void (*release)(dl_versioned *) noexcept nogil
        uint64_t flags
        dl_tensor tensor

ctypedef void (*Destructor)(object) noexcept

cdef const char *LEGACY = "dltensor"
cdef const char *VERSIONED = "dltensor_versioned"

VERSION = (1, 1)

Tensor = namedtuple("Tensor", "address device element shape strides readonly")
Tensor.__doc__ = "What a capsule describes. `element` is DLPack's type code, bits and lanes."


cdef void drop_owner(void *owner) noexcept with gil:
    cdef PyObject *kind
    cdef PyObject *error
    cdef PyObject *traceback
    PyErr_Fetch(&kind, &error, &traceback)
    Py_DECREF(<object>owner)
    PyErr_Restore(kind, error, traceback)


cdef void release(void *managed, void *owner) noexcept nogil:
    # Consumers call this from any thread, and even after the interpreter has gone.
    if Py_IsInitialized():
        drop_owner(owner)
    free(managed)


cdef void release_legacy(dl_legacy *managed) noexcept nogil:
    release(managed, managed.owner)


cdef void release_versioned(dl_versioned *managed) noexcept nogil:
    release(managed, managed.owner)


cdef void destroy_capsule(PyObject *capsule) noexcept:
    """A consumer renames the capsule when it takes over the tensor."""
    if capsule_is_named(capsule, VERSIONED):
        release_versioned(<dl_versioned *>capsule_pointer(capsule, VERSIONED))
    elif capsule_is_named(capsule, LEGACY):
        release_legacy(<dl_legacy *>capsule_pointer(capsule, LEGACY))


cdef int write_tensor(dl_tensor *target, int64_t *extents, tensor) except -1:
    target.data = <void *><uintptr_t>tensor.address
    target.device_type, target.device_id = tensor.device
    target.type_code, target.bits, target.lanes = tensor.element
    target.ndim = len(tensor.shape)
    target.shape, target.strides = extents, extents + target.ndim
    for axis in range(target.ndim):
        target.shape[axis], target.strides[axis] = tensor.shape[axis], tensor.strides[axis]
    return 0


def make_capsule(tensor, owner, bint versioned, bint copied):
    """A capsule for the Tensor `tensor`. It keeps `owner` alive until its consumer lets go."""
    cdef size_t nbytes = sizeof(dl_versioned) + 2 * len(tensor.shape) * sizeof(int64_t)
    cdef dl_versioned *current = <dl_versioned *>calloc(1, nbytes)
    if current == NULL:
        raise MemoryError()
    cdef dl_legacy *legacy = <dl_legacy *>current
    cdef int64_t *extents = <int64_t *>(current + 1)
    try:
        if versioned:
            current.major, current.minor = VERSION
            current.owner, current.release = <void *>owner, release_versioned
            current.flags = DL_READ_ONLY * bool(tensor.readonly) | DL_IS_COPIED * copied
        else:
            legacy.owner, legacy.release = <void *>owner, release_legacy
        write_tensor(&current.tensor if versioned else &legacy.tensor, extents, tensor)
        capsule = PyCapsule_New(
            current, VERSIONED if versioned else LEGACY, <Destructor>destroy_capsule
        )
    except BaseException:
        free(current)
        raise
    Py_INCREF(owner)
    return capsule


cdef object read_tensor(const dl_tensor *source, bint readonly):
    if not 0 <= source.ndim <= MAX_RANK:
        raise ValueError(f"tensor has {source.ndim} axes; the limit is {MAX_RANK}")
    shape = tuple([source.shape[axis] for axis in range(source.ndim)])
    strides = None
    if source.strides != NULL:
        strides = tuple([source.strides[axis] for axis in range(source.ndim)])
    return Tensor(
        <uintptr_t>source.data + source.byte_offset, (source.device_type, source.device_id),
        (source.type_code, source.bits, source.lanes), shape, strides, readonly,
    )


@cython.final
cdef class Loan:
    """Loan(capsule) takes over a capsule's tensor, and gives it back to its producer on dying."""

    cdef dl_versioned *current
    cdef dl_legacy *legacy
    cdef readonly object tensor
    """The Tensor that was lent."""

    def __cinit__(self, capsule):
        if PyCapsule_IsValid(capsule, VERSIONED):
            self.current = <dl_versioned *>PyCapsule_GetPointer(capsule, VERSIONED)
            PyCapsule_SetName(capsule, "used_dltensor_versioned")
            if self.current.major != VERSION[0]:
                raise BufferError(f"tensor uses DLPack {self.current.major}; dnnl_lz knows only 1")
            self.tensor = read_tensor(&self.current.tensor, self.current.flags & DL_READ_ONLY)
        elif PyCapsule_IsValid(capsule, LEGACY):
            self.legacy = <dl_legacy *>PyCapsule_GetPointer(capsule, LEGACY)
            PyCapsule_SetName(capsule, "used_dltensor")
            self.tensor = read_tensor(&self.legacy.tensor, False)
        else:
            raise BufferError(
                f"__dlpack__ must return an unused DLPack capsule; got {shown(capsule)}"
            )

    def __dealloc__(self):
        if self.current != NULL and self.current.release != NULL:
            self.current.release(self.current)
        elif self.legacy != NULL and self.legacy.release != NULL:
            self.legacy.release(self.legacy)
