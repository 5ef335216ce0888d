cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF

cdef enum:
    INLINE_REFERENCES = 12
    MAX_PARAMETERS = 9

# Takes self, the values, how many of them are positional, and the names of the others or NULL.
ctypedef object (*FastMethod)(object, PyObject **, Py_ssize_t, PyObject *)


@cython.final
@cython.no_gc
cdef class References:
    cdef PyObject **items
    cdef Py_ssize_t count, capacity
    cdef PyObject *first_items[INLINE_REFERENCES]

    cdef int grow(self) except -1
    cdef void replace(self, Py_ssize_t index, value) noexcept


@cython.final
cdef class Shortcut:
    cdef object general
    cdef tuple names
    cdef PyObject *name_at[MAX_PARAMETERS]
    cdef PyObject *defaults[MAX_PARAMETERS]
    cdef Py_ssize_t count, positional, required
    cdef tuple default_values

    cdef int install(self, type owner, str name, FastMethod method) except -1
    cdef bint bind(
        self, PyObject **values, Py_ssize_t positional, PyObject *names, PyObject **bound
    ) noexcept
    cdef object call_general(
        self, target, PyObject **values, Py_ssize_t positional, PyObject *names
    )


cdef References new_references()


cdef inline int refer(References references, value) except -1:
    if references.count == references.capacity:
        references.grow()
    Py_INCREF(value)
    references.items[references.count] = <PyObject *>value
    references.count += 1
    return 0
