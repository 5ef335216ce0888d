"""The launches that a call came to, in a form that runs again on other tensors of the same kinds.

A slot is a position among the tensors that are given, and after them those that a Script makes.
"""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport uint64_t

import torch
from torch._C._dynamo import guards

from dnnl_lz.torch._tensors import reach
from dnnl_lz.ze._core import check_process

cdef object empty_on_cpu = guards._empty_strided_cpu, empty_on_cuda = guards._empty_strided_cuda
cdef object current_device = getattr(torch._C, "_cuda_getDevice", None)
cdef object current_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
cdef object BYTE = torch.uint8


@cython.final
cdef class Allocator:
    """Allocator(device): called with a number of bytes, it gives a tensor of them."""

    cdef object device, index
    cdef bint is_cpu

    def __cinit__(self, device):
        self.device, self.is_cpu = device, device.type == "cpu"
        self.index = device.index if device.type == "cuda" else None

    def __call__(self, nbytes):
        return self.make(((nbytes,), (1,), BYTE))

    cdef object make(self, tuple layout):
        """From a shape, strides and a type, at half the cost of `torch.empty_strided`."""
        if self.is_cpu:
            return empty_on_cpu(*layout)
        if self.index is not None and self.index == current_device():
            return empty_on_cuda(*layout)
        return torch.empty_strided(*layout[:2], dtype=layout[2], device=self.device)


@cython.final
cdef class Script:
    """Its `steps` are primitives with their slots. `makers` holds the layouts of new tensors, and
    `kept` the slots, or None, of what outlives the call.
    """

    def __dealloc__(self):
        PyMem_Free(self.extents)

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

    cdef list run(self, list given, list log):
        """The `kept` tensors, if it `is_safe`. The launches also go to any `log`."""
        cdef Allocator allocator = self.site.allocator
        cdef list slots, tensors = given + [allocator.make(layout) for layout in self.makers]
        stream = None if self.index is None else current_stream(self.index)
        guest = self.guest
        if guest is None or stream != self.stream:
            guest = self.site.guest()
            self.guest, self.stream = guest, stream
        for primitive, slots in self.steps:
            arguments = pick(tensors, slots)
            guest.run(primitive, arguments)
            if log is not None:
                log.append((self.site, primitive, arguments))
        return pick(tensors, self.kept)

    cdef int keep_extents(self, list given, positions) except -1:
        self.extents = <Extent *>PyMem_Malloc(len(positions) * sizeof(Extent))
        if self.extents == NULL:
            raise MemoryError()
        for n in positions:
            elements = reach(given[n]) if given[n].numel() else 0
            self.extents[self.extent_count] = Extent(n, given[n].itemsize, elements)
            self.extent_count += 1
        return 0


cdef list pick(list tensors, list slots):
    return [None if slot is None else tensors[slot] for slot in slots]


cdef Script mere_check(list given):
    """A Script that only tells whether tensors like those `given` are safe."""
    cdef Script script = Script()
    script.keep_extents(given, range(len(given)))
    return script


cdef Script script_of(list launches, list given, list kept):
    """None unless the `launches` alone make what is `kept`, each a tensor or None, from `given`.

    A kernel sees only an address, so a view stands for the tensor that it starts with.
    """
    cdef Script script = Script()
    cdef list tensors = list(given)
    cdef dict positions = {id(own): n for n, own in enumerate(given)}, starts = {}
    if not launches:
        return None
    for n, own in enumerate(given):
        starts[own.data_ptr()] = None if own.data_ptr() in starts else n
    script.site, script.steps, script.kept = launches[0][0], [], []
    for site, primitive, arguments in launches:
        slots = []
        for n, own in enumerate(arguments):
            is_output = n >= len(arguments) - len(primitive.outputs)
            if is_output and own.data_ptr() not in starts and fills_storage(own):
                starts[own.data_ptr()] = len(tensors)
                tensors.append(own)
            slots.append(positions.get(id(own), starts.get(own.data_ptr())))
        if None in slots or site is not script.site:
            return None
        script.steps.append((primitive, slots))
    for own in kept:
        slot = positions.get(id(own))
        if own is not None and slot is None:
            slot = starts.get(own.data_ptr())
            if slot is None or slot < len(given) or slot in script.kept or not fills_storage(own):
                return None
            tensors[slot], positions[id(own)] = own, slot
        script.kept.append(slot)
    script.index = script.site.device.index
    script.makers = [(tuple(own.shape), own.stride(), own.dtype) for own in tensors[len(given):]]
    script.keep_extents(given, {n for _, slots in script.steps for n in slots if n < len(given)})
    return script


cdef bint fills_storage(tensor) except -1:
    return tensor.untyped_storage().nbytes() == reach(tensor) * tensor.itemsize
