"""The compiled path of layers that need no gradient.

A layer's first call with some shapes, types and options goes through all of its Python. If that
came to one primitive on the tensors as they are, later calls only allocate and launch.
"""

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident

import functools

import torch
from torch.autograd import forward_ad

from dnnl_lz.torch import _cache, _context
from dnnl_lz.ze._core import check_process

cdef enum:
    ENTRY_BYTES = 2048

cdef object Tensor = torch.Tensor, Parameter = torch.nn.Parameter, Size = torch.Size
cdef object dtype_type = torch.dtype
cdef object is_grad_enabled = torch.is_grad_enabled
cdef object is_transforming = _context.is_transforming, is_tracing = _context.is_tracing
cdef object count_dispatch_modes = _context.count_dispatch_modes
cdef object are_function_modes_on = _context.are_function_modes_on
cdef object is_any_autocast_enabled = torch._C._is_any_autocast_enabled

# For each call's key, its Replay, or None if it needs Python every time.
cdef dict replays = {}
# For each thread that is in a first call, what it has launched.
cdef dict launches = {}

_cache.clear_with(replays.clear)


@cython.final
cdef class Replay:
    """One launch. `slots` holds, for each of its tensors, a position or a maker of a new one."""

    cdef object site, primitive
    cdef list slots
    cdef Py_ssize_t result
    cdef bint overwrites

    cdef object run(self, tuple arguments):
        tensors = [arguments[slot] if type(slot) is int else slot() for slot in self.slots]
        result = tensors[self.result]
        if self.overwrites and result.is_inference() and not torch.is_inference_mode_enabled():
            return None
        self.site.run(self.primitive, tensors)
        if self.overwrites:
            torch.autograd.graph.increment_version(result)
        return result


def note_launch(site, primitive, list tensors):
    """Tell a first call what it has come to."""
    if launches:
        own = launches.get(PyThread_get_thread_ident())
        if own is not None:
            own.append((site, primitive, tensors))


def call(function, tuple arguments):
    """``function(*arguments)``, whose result must depend on nothing else but autocast."""
    key = key_of(function, arguments)
    if key is None:
        return function(*arguments)
    replay = replays.get(key, key)
    if replay is key:
        return call_first(function, arguments, key)
    result = None if replay is None else (<Replay>replay).run(arguments)
    return function(*arguments) if result is None else result


cdef object call_first(function, tuple arguments, key):
    thread = PyThread_get_thread_ident()
    if thread in launches:
        return function(*arguments)
    made = launches[thread] = []
    try:
        result = function(*arguments)
    finally:
        del launches[thread]
    positions = {id(value): n for n, value in enumerate(arguments) if isinstance(value, Tensor)}
    # A tensor that is given twice would not show which of its places a launch took.
    if len(positions) == sum([isinstance(value, Tensor) for value in arguments]) and made:
        _cache.charge(ENTRY_BYTES)
        replays[key] = replay_of(made, positions, result)
    return result


cdef Replay replay_of(list made, dict positions, result):
    cdef Replay replay = Replay.__new__(Replay)
    replay.site, replay.primitive, tensors = made[0]
    first_output = len(tensors) - len(replay.primitive.outputs)
    inputs, outputs = map(id, tensors[:first_output]), [id(own) for own in tensors[first_output:]]
    # An Intel GPU is asked at each call whether it is capturing.
    if len(made) > 1 or id(result) not in outputs or result.is_xpu:
        return None
    if not set(inputs) <= positions.keys():
        return None
    replay.slots = [positions[id(own)] if id(own) in positions else maker(own) for own in tensors]
    replay.result = first_output + outputs.index(id(result))
    replay.overwrites = id(result) in positions
    return replay


cdef object maker(model):
    return functools.partial(
        torch.empty_strided, model.shape, model.stride(), dtype=model.dtype, device=model.device
    )


cdef tuple key_of(function, tuple arguments):
    """All that a call's course depends on, or None if something may need to follow it."""
    if (
        is_transforming()
        or count_dispatch_modes()
        or are_function_modes_on()
        or is_tracing()
        or forward_ad._current_level >= 0
    ):
        return None
    if is_grad_enabled():
        for value in arguments:
            if isinstance(value, Tensor) and value.requires_grad:
                return None
    cdef list key = [function, autocast_state() if is_any_autocast_enabled() else None]
    try:
        check_process()
        for value in arguments:
            is_tensor = type(value) is Tensor or type(value) is Parameter
            if not (add_tensor(key, value) if is_tensor else add_option(key, value)):
                return None
    except RuntimeError:  # A forked process, or a tensor without storage or strides.
        return None
    return tuple(key)


cdef tuple autocast_state():
    return tuple([
        torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
        for kind in ("cpu", "cuda")
    ])


cdef bint add_tensor(list key, tensor) except -1:
    held = tensor.untyped_storage().nbytes()
    cdef tuple strides = tensor.stride()
    shape, dtype = tensor.shape, tensor.dtype
    # In floating point, since a view's reach need not fit in 64 bits.
    cdef double reach = <double>tensor.storage_offset() + 1
    for axis in range(len(strides)):
        reach += (<double>(<tuple>shape)[axis] - 1) * <double>strides[axis]
    if reach * <double>dtype.itemsize > <double>held or tensor.is_neg() or tensor._is_zerotensor():
        return False
    key += (dtype, tensor.device, shape, strides)
    return True


cdef bint add_option(list key, value) except -1:
    """With its type, since 1, 1.0 and True are equal but not alike."""
    kind = type(value)
    key.append(kind)
    if kind is tuple or kind is list or kind is Size:
        key.append(len(value))
        for item in value:
            if type(item) is list or not add_option(key, item):
                return False
        return True
    key.append(value)
    return value is None or kind in (int, float, bool, str, dtype_type)
