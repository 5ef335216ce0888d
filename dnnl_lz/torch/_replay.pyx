"""The compiled path of layers that need no gradient, and of the others' two passes.

A function's first call with some shapes, types and options goes through all of its Python. If that
came to nothing but primitives on the tensors as they are,
later calls only allocate and launch.

Within a network each distinct call into PyTorch costs cache misses, so a replay makes few.
"""

cimport cython
from cpython.object cimport PyObject
from cpython.pythread cimport PyThread_get_thread_ident

from dnnl_lz.torch._script cimport mere_check, script_of

import torch
from torch._C._dynamo import guards
from torch.autograd import forward_ad
from torch.utils._device import DeviceContext

from dnnl_lz.torch import _cache, _context

cdef enum:
    ENTRY_BYTES = 2048
    # Calls that differ only in strides, types or devices are searched one by one.
    MOST_ALIKE = 8
    KEYED_SHAPES = 2

cdef object Tensor = torch.Tensor, Parameter = torch.nn.Parameter, Size = torch.Size
cdef object dtype_type = torch.dtype, strided = torch.strided
cdef object is_grad_enabled = torch.is_grad_enabled
cdef object is_transforming = _context.is_transforming, is_tracing = _context.is_tracing
cdef object count_dispatch_modes = _context.count_dispatch_modes
cdef object are_function_modes_on = _context.are_function_modes_on
cdef dict forward_ad_state = vars(forward_ad)

# For each call's key, its Replays.
cdef dict replays = {}
# For each thread that is in a first call, the innermost Replay that it fills in.
cdef dict recordings = {}

_cache.clear_with(replays.clear)


@cython.final
cdef class Setting:
    """An answer that a call went by."""

    def __cinit__(self, read, tuple arguments, value):
        self.read, self.arguments, self.value = read, arguments, value


cdef class Replay:
    """What a call came to: a `script`, True for tensors that it `passes`, or anything else.

    The result is one tensor, or a `container` of tensors and None.
    """

    cdef bint fits(self, list tensors) except -1:
        cdef Setting own
        for tensor in tensors:
            # The guard would abort the process over a tensor without strides.
            if not has_strides(tensor):
                return False
        if not self.guard(*tensors) or is_grad_enabled() != self.records:
            return False
        for own in self.settings:
            if own.read(*own.arguments) != own.value:
                return False
        return True

    cdef object run(self, list given):
        """The result, or None if Python must give it or raise."""
        if self.script is None or not self.script.is_safe(given):
            return None
        if self.passes:
            self.report()
            return True
        if self.overwrites:
            target = given[self.script.kept[0]]
            if target.is_inference() and not torch.is_inference_mode_enabled():
                return None
        results = self.script.run(given, self.report())
        if self.overwrites:
            torch.autograd.graph.increment_version(results[0])
        return results[0] if self.container is None else self.container(results)

    cdef object record(self, function, tuple arguments, list given):
        """Make a first call, whose tensors are `given`. It leaves no `guard` if none would do."""
        if _context.is_compiling() or is_followed() or not all(map(is_ordinary, given)):
            return function(*arguments)
        thread, outer = PyThread_get_thread_ident(), recording()
        launches = self.launches = []
        self.settings, self.records = [], is_grad_enabled()
        recordings[thread] = self
        try:
            for kind in ("cpu", "cuda"):
                if torch.is_autocast_enabled(kind):
                    setting(torch.get_autocast_dtype, kind)
            result = function(*arguments)
        finally:
            self.launches = None
            if outer is None:
                del recordings[thread]
            else:
                recordings[thread] = outer
        if outer is not None:
            self.report().extend(launches)
        # A str leaves the call to PyTorch. A tensor that is given twice would not show which of its
        # places a launch took.
        if type(result) is not str and len(set(map(id, given))) == len(given):
            check = guards.TensorGuards(*given, dynamic_dims_sizes=None, dynamic_dims_strides=None)
            self.guard = check.check
            if result is True:
                self.passes, self.script = True, mere_check(given)
            else:
                self.keep(launches, given, result)
        return result

    cdef int keep(self, list launches, list given, result) except -1:
        if type(result) in (list, tuple):
            self.container, self.script = type(result), script_of(launches, given, list(result))
        elif is_tensor(<PyObject *>result):
            self.script = script_of(launches, given, [result])
            self.overwrites = id(result) in map(id, given)
        return 0

    cdef int depend_on(self, Setting new) except -1:
        cdef Setting own
        for own in self.settings:
            if own.read is new.read and own.arguments == new.arguments:
                return 0
        self.settings.append(new)
        return 0

    cdef list report(self):
        """Tell the first call that this one is part of, if there is one, and give its launches."""
        cdef Replay outer = recording()
        if outer is None:
            return None
        for own in self.settings:
            outer.depend_on(own)
        return outer.launches


cdef Replay recording():
    return recordings.get(PyThread_get_thread_ident()) if recordings else None


cdef bint has_strides(tensor) except -1:
    return tensor.layout is strided and not tensor.is_nested


def is_ordinary(tensor):
    """An Intel GPU is asked at each call whether it is capturing."""
    return has_strides(tensor) and (tensor.is_cpu or tensor.is_cuda)


cdef bint is_followed() except -1:
    """By a transform or the tracer. No guard passes then, nor if autocast has been switched, since
    guards compare the thread's dispatch keys.
    """
    return is_transforming() or is_tracing()


cdef bint has_modes() except -1:
    """Whether something else may need to follow a call."""
    return (
        count_dispatch_modes() or are_function_modes_on() or forward_ad_state["_current_level"] >= 0
    )


cdef bint has_default_device() except -1:
    """Whether the only function mode is the one that sets it."""
    return (
        are_function_modes_on()
        and torch._C._len_torch_function_stack() == 1
        and type(torch._C._get_function_stack_at(0)) is DeviceContext
    )


cdef object without_default_device(function, tuple arguments):
    """Layers name their devices, and the mode would take Python for each of a tensor's methods."""
    mode = torch._C._pop_torch_function_stack()
    try:
        return function(*arguments)
    finally:
        torch._C._push_on_torch_function_stack(mode)


cdef bint is_tensor(PyObject *value) noexcept:
    cdef PyObject *kind = <PyObject *>value.ob_type
    return kind == <PyObject *>Tensor or kind == <PyObject *>Parameter


cdef bint is_scalar(value):
    kind = type(value)
    return kind is int or value is None or kind in (bool, float, str, dtype_type)


def is_recording():
    """Whether this is part of a first call, so that later ones like it may be replayed."""
    return recording() is not None


def note_launch(site, primitive, list tensors):
    """Tell a first call what it has come to."""
    cdef Replay replay = recording()
    if replay is not None:
        replay.launches.append((site, primitive, tensors))


def setting(read, *arguments):
    """``read(*arguments)``. A call that asks is replayed only while the answer stays."""
    cdef Replay replay = recording()
    value = read(*arguments)
    if replay is not None:
        replay.depend_on(Setting(read, arguments, value))
    return value


def call(function, tuple arguments):
    """``function(*arguments)``, which must depend on nothing else but autocast and `setting`."""
    cdef list tensors = []
    if not (has_modes() or is_followed()):
        key = key_of(function, arguments, tensors)
    elif has_default_device():
        return without_default_device(call, (function, arguments))
    else:
        key = None
    if key is None:
        return function(*arguments)
    return call_among(replays, key, function, arguments, tensors)


cdef object call_among(dict table, key, function, tuple arguments, list tensors):
    """Make a call, whose Replays are those of `key` in `table`."""
    cdef Replay replay = find(table, key, tensors)
    if replay is not None:
        result = replay.run(tensors)
        return function(*arguments) if result is None else result
    replay = Replay()
    result = replay.record(function, arguments, tensors)
    if replay.guard is not None:
        remember(table, key, replay)
    return result


cdef Replay find(dict table, key, list tensors):
    cdef Replay replay
    for replay in <tuple>table.get(key, ()):
        if replay.fits(tensors):
            return replay
    return None


cdef int remember(dict table, key, Replay replay) except -1:
    _cache.charge(ENTRY_BYTES)
    table[key] = (replay, *table.get(key, ())[:MOST_ALIKE - 1])
    return 0


cdef tuple key_of(function, tuple arguments, list tensors):
    """The options and first shapes of a call, whose `tensors` it collects, or None."""
    cdef list key = [function]
    cdef bint records = is_grad_enabled()
    for value in arguments:
        if is_tensor(<PyObject *>value):
            if records and value.requires_grad:
                return None
            try:
                key.append(value.shape if len(tensors) < KEYED_SHAPES else Tensor)
            except RuntimeError:  # It is nested.
                return None
            tensors.append(value)
        elif not add_option(key, value):
            return None
    return tuple(key) if tensors else None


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
    return is_scalar(value)
