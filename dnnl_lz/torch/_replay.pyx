"""The compiled path of layers that need no gradient, and of the others' two passes.

A function's first call with some shapes, types and options goes through all of its Python. If that
came to one primitive on the tensors as they are, later calls only allocate and launch.

Within a network each distinct call into PyTorch costs cache misses, so a replay makes few.
"""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport uint64_t

import torch
from torch._C._dynamo import guards
from torch.autograd import forward_ad
from torch.utils._device import DeviceContext

from dnnl_lz.torch import _cache, _context
from dnnl_lz.torch._tensors import needs_gradient, reach
from dnnl_lz.ze._core import check_process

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
cdef object empty_on_cpu = guards._empty_strided_cpu, empty_on_cuda = guards._empty_strided_cuda
cdef object current_device = getattr(torch._C, "_cuda_getDevice", None)
cdef object current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
cdef dict forward_ad_state = vars(forward_ad)

# For each call's key, its Replays.
cdef dict replays = {}
# For each thread that is in a first call, the innermost Replay that it fills in.
cdef dict recordings = {}

_cache.clear_with(replays.clear)


@cython.final
cdef class Maker:
    """Of tensors like a model, at half the cost of `torch.empty_strided`."""

    cdef tuple layout
    cdef object device, index

    def __cinit__(self, model):
        self.layout = tuple(model.shape), model.stride(), model.dtype
        self.device, self.index = model.device, model.device.index

    cdef object make(self):
        if self.index is None:
            return empty_on_cpu(*self.layout)
        if self.index == current_device():
            return empty_on_cuda(*self.layout)
        return torch.empty_strided(*self.layout[:2], dtype=self.layout[2], device=self.device)


@cython.final
cdef class Setting:
    """An answer that a call went by."""

    def __cinit__(self, read, tuple arguments, value):
        self.read, self.arguments, self.value = read, arguments, value


@cython.final
cdef class Replay:
    """What a call came to: one launch, True for tensors that it `passes`, or anything else.

    `slots` holds, for each tensor of the launch, a position among the call's tensors or a Maker.
    """

    def __dealloc__(self):
        PyMem_Free(self.extents)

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

    cdef bint is_safe(self, list given) except -1:
        cdef Extent extent
        cdef uint64_t held, offset
        try:
            check_process()
        except RuntimeError:
            return False
        for extent in self.extents[:self.extent_count]:
            tensor = given[extent.position]
            held, offset = tensor.untyped_storage().nbytes(), tensor.storage_offset()
            if held // extent.itemsize < offset + extent.elements:
                return False
        return True

    cdef object run(self, list given):
        """The result, or None if Python must give it or raise."""
        if not (self.extent_count and self.is_safe(given)):
            return None
        if self.passes:
            self.report([])
            return True
        tensors = [(<Maker>own).make() if type(own) is Maker else given[own] for own in self.slots]
        result = tensors[self.results[0]]
        if self.overwrites and result.is_inference() and not torch.is_inference_mode_enabled():
            return None
        stream = None if self.index is None else current_stream(self.index)
        guest = self.guest
        if guest is None or stream != self.stream:
            guest = self.site.guest()
            self.guest, self.stream = guest, stream
        guest.run(self.primitive, tensors)
        if recordings:
            self.report([(self.site, self.primitive, tensors)])
        if self.overwrites:
            torch.autograd.graph.increment_version(result)
        return [tensors[own] for own in self.results] if self.gives_list else result

    cdef object record(self, function, tuple arguments, list given):
        """Make a first call, whose tensors are `given`. It leaves no `guard` if none would do."""
        if _context.is_compiling() or not all(map(is_ordinary, given)):
            return function(*arguments)
        thread, outer = PyThread_get_thread_ident(), recording()
        launches = self.launches = []
        self.settings, self.records = [], is_grad_enabled()
        recordings[thread] = self
        try:
            if setting(torch._C._is_any_autocast_enabled):
                for kind in ("cpu", "cuda"):
                    if setting(torch.is_autocast_enabled, kind):
                        setting(torch.get_autocast_dtype, kind)
            result = function(*arguments)
        finally:
            self.launches = None
            if outer is None:
                del recordings[thread]
            else:
                recordings[thread] = outer
        self.report(launches)
        # A str leaves the call to PyTorch. A tensor that is given twice would not show which of its
        # places a launch took.
        if type(result) is not str and len(set(map(id, given))) == len(given):
            check = guards.TensorGuards(*given, dynamic_dims_sizes=None, dynamic_dims_strides=None)
            self.guard = check.check
            if result is True:
                self.passes = True
                self.keep_extents(given, range(len(given)))
            elif len(launches) == 1 and not needs_gradient(*given):
                self.keep_launch(launches[0], given, result)
        return result

    cdef int keep_launch(self, tuple launch, list given, result) except -1:
        site, primitive, tensors = launch
        first_output = len(tensors) - len(primitive.outputs)
        inputs, outputs = map(id, tensors[:first_output]), list(map(id, tensors[first_output:]))
        positions = {id(own): n for n, own in enumerate(given)}
        self.gives_list = type(result) is list
        results = list(map(id, result if self.gives_list else [result]))
        if not (set(results) <= set(outputs) and set(inputs) <= positions.keys()):
            return 0
        self.site, self.primitive, self.index = site, primitive, site.device.index
        self.slots = [positions[id(own)] if id(own) in positions else Maker(own) for own in tensors]
        self.keep_extents(given, {own for own in self.slots if type(own) is int})
        self.results = [first_output + outputs.index(own) for own in results]
        self.overwrites = results[0] in positions
        return 0

    cdef int keep_extents(self, list given, positions) except -1:
        self.extents = <Extent *>PyMem_Malloc(len(positions) * sizeof(Extent))
        if self.extents == NULL:
            raise MemoryError()
        for n in positions:
            elements = reach(given[n]) if given[n].numel() else 0
            self.extents[self.extent_count] = Extent(n, given[n].itemsize, elements)
            self.extent_count += 1
        return 0

    cdef int depend_on(self, Setting new) except -1:
        cdef Setting own
        for own in self.settings:
            if own.read is new.read and own.arguments == new.arguments:
                return 0
        self.settings.append(new)
        return 0

    cdef int report(self, list launches) except -1:
        """Tell the first call that this one is part of, if there is one."""
        cdef Replay outer = recording()
        if outer is not None:
            outer.launches += launches
            for own in self.settings:
                outer.depend_on(own)
        return 0


cdef Replay recording():
    return recordings.get(PyThread_get_thread_ident()) if recordings else None


cdef inline bint has_strides(tensor) except -1:
    return tensor.layout is strided and not tensor.is_nested


def is_ordinary(tensor):
    """An Intel GPU is asked at each call whether it is capturing."""
    return has_strides(tensor) and (tensor.is_cpu or tensor.is_cuda)


cdef bint may_replay() except -1:
    """Whether nothing may need to follow a call."""
    return not (
        is_transforming()
        or count_dispatch_modes()
        or are_function_modes_on()
        or is_tracing()
        or forward_ad_state["_current_level"] >= 0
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
    cdef Replay replay
    if may_replay():
        key = key_of(function, arguments, tensors)
    elif has_default_device():
        return without_default_device(call, (function, arguments))
    else:
        key = None
    if key is None:
        return function(*arguments)
    for replay in <tuple>replays.get(key, ()):
        if replay.fits(tensors):
            result = replay.run(tensors)
            return function(*arguments) if result is None else result
    replay = Replay()
    result = replay.record(function, arguments, tensors)
    if replay.guard is not None:
        _cache.charge(ENTRY_BYTES)
        replays[key] = (replay, *replays.get(key, ())[:MOST_ALIKE - 1])
    return result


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
