"""Replaying a module's whole call, while the module is as it was."""

cimport cython
from cpython.dict cimport PyDict_Check, PyDict_Next
from cpython.list cimport PyList_GetItem, PyList_Size
from cpython.object cimport PyObject

from dnnl_lz.torch._replay cimport (
    Replay, find, has_default_device, has_modes, is_scalar, is_tensor, remember,
    without_default_device,
)
from dnnl_lz.torch._tape cimport Tape
from dnnl_lz.ze._calls cimport References, new_references, refer

import sys
import weakref

import torch

from dnnl_lz.torch import _cache
from dnnl_lz.torch._context import has_saved_tensor_hooks, top_hooks
from dnnl_lz.torch._tensors import needs_gradient

cdef enum:
    # Enough for an activation that a block calls several times.
    MOST_CALLS = 4
    MOST_VALUES = 128
    # Planning and taping both passes takes as long as several calls of PyTorch's. Where the shapes
    # keep changing, a module so waits for this many calls between Tapes.
    CALLS_PER_TAPE = 256

# A call's arguments, and the names and values of its module. They are borrowed, so they may be
# followed only until Python code runs.
ctypedef struct Values:
    Py_ssize_t count
    PyObject *items[MOST_VALUES]
    PyObject *fallback

# These stand for any tensor, for either end of a list, and for what no kernel depends on.
cdef object TENSOR = object(), BRACKET = object(), OTHER = object()
cdef object FALLBACK = sys.intern("_fallback")
cdef object Tensor = torch.Tensor, is_grad_enabled = torch.is_grad_enabled
cdef object backward_pass_id = torch._C._current_graph_task_id
cdef object is_forward_ad_enabled = torch._C._is_fwd_grad_enabled
cdef object is_inference = torch.is_inference_mode_enabled
cdef object is_deterministic = torch._C._get_deterministic_algorithms
# By the id of their module. They must not keep it, or its tensors, alive.
cdef dict memos = {}
# Modules that are alike share their Replays, which so stay in the processor's caches.
cdef dict shared = {}

_cache.clear_with(memos.clear)
_cache.clear_with(shared.clear)


@cython.final
cdef class Call:
    """A Replay, and the `pattern` of Values that it is for."""

    cdef References pattern
    cdef Replay replay

    cdef bint matches(self, const Values *values) noexcept:
        cdef Py_ssize_t i
        cdef PyObject *wanted
        if self.pattern.count != values.count:
            return False
        for i in range(values.count):
            wanted = <PyObject *>self.pattern.items[i]
            if wanted != values.items[i] and (
                wanted != <PyObject *>OTHER or values.items[i] == <PyObject *>TENSOR
            ):
                return False
        return True


@cython.final
cdef class Memo:
    """A module's latest `calls`, how many more are `owed` for its Tapes, and their `copies`."""

    cdef object owner, kind
    cdef tuple calls
    cdef list copies
    cdef Py_ssize_t owed

    def __cinit__(self, module):
        key = id(module)
        self.owner = weakref.ref(module, lambda _, forget=memos.pop: forget(key, None))
        self.kind, self.calls, self.copies = type(module), (), []


def trains_below(input, limit):
    """Whether autograd is on and `input` is a CUDA tensor of fewer bytes, by the fewest calls."""
    if type(input) is not Tensor:
        return False
    try:
        return input.is_cuda and is_grad_enabled() and input.nbytes < limit
    except RuntimeError:  # It is sparse.
        return False


def is_reentrant():
    """Whether this may be either run of a reentrant checkpoint, which must choose alike.

    The first is an autograd function's forward pass, which unlike `no_grad` also stops forward AD.
    """
    if not (is_forward_ad_enabled() or is_grad_enabled() or is_inference()):
        return True
    return backward_pass_id() != -1 and top_hooks(False) is None


def must_repeat():
    """Whether a call must round as another does, whatever has been replayed in between."""
    return backward_pass_id() != -1 or is_deterministic() or top_hooks(False) is not None


def settle(module, function, tuple arguments):
    """``function(module, *arguments)``, as for `_replay.call`, with the result told to `_note`.

    The function may also read the module's own attributes, parameters and buffers.
    """
    cdef Values values
    cdef list tensors = []
    cdef Call call
    cdef Memo memo = memo_of(module)
    if memo is None or has_modes() or not collect(&values, module, arguments, tensors):
        if memo is not None and has_default_device():
            return without_default_device(settle, (module, function, arguments))
        return noted(module, function(module, *arguments))
    if memo.owed:
        memo.owed -= 1
    for call in memo.calls:
        if call.matches(&values) and call.replay.fits(tensors):
            if type(call.replay) is Tape:
                result = (<Tape>call.replay).run_with(tensors, memo.copies)
            else:
                result = call.replay.run(tensors)
            if result is None:
                return noted(module, function(module, *arguments))
            return result if values.fallback == <PyObject *>None else noted(module, result)
    cdef bint learns = needs_gradient(*tensors)
    # A checkpoint's two runs must save the same tensors, whatever has been taped in between.
    if learns and (memo.owed > (MOST_CALLS - 1) * CALLS_PER_TAPE or has_saved_tensor_hooks()):
        return noted(module, function(module, *arguments))
    return noted(module, call_first(memo, module, function, arguments, learns))


cdef object noted(module, result):
    module._note(result if type(result) is str else None)
    return result


cdef Memo memo_of(module):
    """None for a user's subclass, which may compute its options."""
    key = <size_t><PyObject *>module
    cdef Memo memo = memos.get(key)
    if memo is None or memo.kind is not type(module):
        kind = type(module)
        if not ("_dnnl_lz_original" in vars(kind) or kind.__module__ == "dnnl_lz.torch"):
            return None
        memo = memos[key] = Memo(module)
    return memo


cdef object call_first(Memo memo, module, function, tuple arguments, bint learns):
    cdef Values values
    cdef list tensors = [], held = [None] * MOST_VALUES, key = [function, memo.kind]
    cdef Call call = Call()
    if not collect(&values, module, arguments, tensors):
        return function(module, *arguments)
    for i in range(values.count):
        held[i] = <object>values.items[i]
    call.pattern, call.replay = new_references(), Tape() if learns else Replay()
    for value in held[:values.count]:
        if value is TENSOR or value is BRACKET or is_constant(value):
            refer(call.pattern, value)
            add_constant(key, value)
        elif isinstance(value, (dict, set)) or callable(value):
            refer(call.pattern, OTHER)
            key.append(type(value))
        else:  # Such as an array, which could change unseen.
            return function(module, *arguments)
    result = call.replay.record(function, (module, *arguments), tensors)
    if call.replay.guard is not None:
        call.replay = share((*key, tensors[0].shape), call.replay, tensors)
        memo.calls = (call, *memo.calls[:MOST_CALLS - 1])
        memo.owed += learns * CALLS_PER_TAPE
    return result


cdef Replay share(tuple key, Replay replay, list tensors):
    cdef Replay earlier = find(shared, key, tensors)
    if earlier is not None:
        return earlier
    remember(shared, key, replay)
    return replay


cdef int add_constant(list key, value) except -1:
    """With its type, since 1, 1.0 and True are equal but not alike."""
    key += type(value), value
    if isinstance(value, tuple):
        for item in value:
            add_constant(key, item)
    return 0


cdef bint is_constant(value) except -1:
    if isinstance(value, tuple):
        return all([is_constant(item) for item in value])
    return is_scalar(value)


cdef bint collect(Values *values, module, tuple arguments, list tensors) except -1:
    """Fill in `values`, with tensors going to `tensors`, and say whether that could be done."""
    cdef dict state = module.__dict__
    parameters, buffers = state["_parameters"], state["_buffers"]
    values.count, values.fallback = 0, <PyObject *>None
    for value in arguments:
        if not add(values, <PyObject *>value, tensors):
            return False
    return (
        len(tensors)
        and add_table(values, parameters, tensors)
        and add_table(values, buffers, tensors)
        and add_table(values, state, tensors)
    )


cdef bint add_table(Values *values, table, list tensors) except -1:
    cdef Py_ssize_t position = 0
    cdef PyObject *name
    cdef PyObject *value
    if not PyDict_Check(table):
        return False
    while PyDict_Next(table, &position, &name, &value):
        if name == <PyObject *>FALLBACK:
            values.fallback = value
        elif not (add(values, name, tensors) and add_attribute(values, value, tensors)):
            return False
    return True


cdef inline bint add_attribute(Values *values, PyObject *value, list tensors) except -1:
    cdef Py_ssize_t i
    if <PyObject *>value.ob_type != <PyObject *>list:
        return add(values, value, tensors)
    add(values, <PyObject *>BRACKET, tensors)
    for i in range(PyList_Size(<object>value)):
        if not add(values, PyList_GetItem(<object>value, i), tensors):
            return False
    return add(values, <PyObject *>BRACKET, tensors)


cdef inline bint add(Values *values, PyObject *value, list tensors) except -1:
    if values.count == MOST_VALUES:
        return False
    if is_tensor(value):
        tensors.append(<object>value)
        value = <PyObject *>TENSOR
    values.items[values.count] = value
    values.count += 1
    return True
