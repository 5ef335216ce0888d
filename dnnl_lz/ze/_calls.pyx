"""Cheap stand-ins for lists and keyword arguments, which are slow in Python 3.11's stable ABI."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.string cimport memcpy

import sys


cdef extern from "Python.h":
    enum:
        METH_FASTCALL
        METH_KEYWORDS
    ctypedef struct PyTypeObject:
        pass
    ctypedef struct PyMethodDef:
        const char *ml_name
        void *ml_meth
        int ml_flags
        const char *ml_doc
    object PyDescr_NewMethod(PyTypeObject *, PyMethodDef *)
    Py_ssize_t PyTuple_Size(PyObject *)
    PyObject *PyTuple_GetItem(PyObject *, Py_ssize_t)


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class References:
    """A list that C code reads without a call. A short one allocates nothing."""

    def __dealloc__(self):
        cdef Py_ssize_t i
        for i in range(self.count):
            Py_XDECREF(self.items[i])
        if self.items != self.first_items:
            PyMem_Free(self.items)

    cdef int grow(self) except -1:
        cdef PyObject **items = <PyObject **>PyMem_Malloc(2 * self.capacity * sizeof(PyObject *))
        if items == NULL:
            raise MemoryError()
        memcpy(items, self.items, self.count * sizeof(PyObject *))
        if self.items != self.first_items:
            PyMem_Free(self.items)
        self.items, self.capacity = items, 2 * self.capacity
        return 0

    cdef void replace(self, Py_ssize_t index, value) noexcept:
        cdef PyObject *old = self.items[index]
        Py_INCREF(value)
        self.items[index] = <PyObject *>value
        Py_XDECREF(old)


cdef References new_references():
    cdef References references = References.__new__(References)
    references.items, references.capacity = references.first_items, INLINE_REFERENCES
    return references


@cython.final
cdef class Shortcut:
    """Lets a method take its keywords without a dict, which Cython does from 3.12's ABI on.

    A call that `bind` does not understand goes to the `general` method, which raises the errors.
    """

    def __cinit__(self, tuple required, dict optional, dict keyword_only):
        cdef Py_ssize_t i
        self.names = tuple([sys.intern(name) for name in (*required, *optional, *keyword_only)])
        self.default_values = (*optional.values(), *keyword_only.values())
        self.required, self.positional = len(required), len(required) + len(optional)
        if len(self.names) > MAX_PARAMETERS:
            raise ValueError(f"a shortcut takes up to {MAX_PARAMETERS} parameters")
        self.count = len(self.names)
        for i in range(self.count):
            self.name_at[i] = PyTuple_GetItem(<PyObject *>self.names, i)
        for i in range(self.required, self.count):
            self.defaults[i] = PyTuple_GetItem(<PyObject *>self.default_values, i - self.required)

    cdef int install(self, type owner, str name, FastMethod method) except -1:
        """Put `method` in the place of `owner.name`, with the same signature and docstring."""
        self.general = getattr(owner, name)
        cdef bytes label = name.encode()
        signature, text = self.general.__text_signature__, self.general.__doc__
        cdef bytes doc = f"{name}{signature}\n--\n\n{text}".encode()
        # A method's definition must last for as long as the interpreter.
        cdef PyMethodDef *definition = <PyMethodDef *>PyMem_Malloc(sizeof(PyMethodDef))
        if definition == NULL:
            raise MemoryError()
        Py_INCREF(label)
        Py_INCREF(doc)
        definition[0] = PyMethodDef(label, <void *>method, METH_FASTCALL | METH_KEYWORDS, doc)
        setattr(owner, name, PyDescr_NewMethod(<PyTypeObject *>owner, definition))
        return 0

    cdef bint bind(
        self, PyObject **values, Py_ssize_t positional, PyObject *names, PyObject **bound
    ) noexcept:
        """Put a borrowed value for each parameter in `bound`. Keywords match by identity."""
        cdef Py_ssize_t i, parameter
        cdef PyObject *name
        if positional > self.positional:
            return False
        for i in range(self.count):
            bound[i] = values[i] if i < positional else self.defaults[i]
        for i in range(0 if names == NULL else PyTuple_Size(names)):
            name, parameter = PyTuple_GetItem(names, i), positional
            while parameter < self.count and self.name_at[parameter] != name:
                parameter += 1
            if parameter == self.count:
                return False
            bound[parameter] = values[positional + i]
        for i in range(positional, self.required):
            if bound[i] == NULL:
                return False
        return True

    cdef object call_general(
        self, target, PyObject **values, Py_ssize_t positional, PyObject *names
    ):
        cdef Py_ssize_t i
        cdef tuple keywords = () if names == NULL else <tuple>names
        given = [<object>values[i] for i in range(positional + len(keywords))]
        return self.general(target, *given[:positional], **dict(zip(keywords, given[positional:])))
