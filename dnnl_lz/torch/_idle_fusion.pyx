"""Remembering the calls in which fusion gained nothing, as PyTorch ran every batch norm.

Each of a block's modules then asks at every call, so this is compiled.
"""

cimport cython
from cpython.object cimport PyObject

import weakref

import torch

from dnnl_lz.torch._context import top_hooks
from dnnl_lz.torch._layer import TOO_SMALL
from dnnl_lz.torch._module_replay import is_reentrant

cdef enum:
    # From here on a CPU gains more by the fuser's add and ReLU in place than the fuser costs.
    CPU_ELEMENTS = 1 << 14
    # Then the fuser looks again, since a hook that is now gone may have kept a ReLU from it.
    IDLE_CALLS = 256

cdef object Tensor = torch.Tensor, is_grad_enabled = torch.is_grad_enabled
# By the id of their module.
cdef dict calls = {}


@cython.final
cdef class Call:
    """The size of its first argument, its `circumstances`, and weak references to its `layers`."""

    cdef object owner
    cdef tuple layers
    cdef long long nbytes
    cdef int circumstances, repeats


cdef long long input_bytes(tuple args) except -2:
    """-1 without a tensor. Unlike a shape, this is nothing that the tracer follows."""
    if not args or type(args[0]) is not Tensor:
        return -1
    try:
        return args[0].nbytes
    except RuntimeError:  # It is sparse.
        return -1


cdef int circumstances(module, input) except -1:
    cdef int found = (1 if input.is_cpu else 0) | (2 if module.training else 0)
    found |= (4 if is_grad_enabled() else 0) | (8 if is_reentrant() else 0)
    return found | (0 if top_hooks(False) is None else 16)


cdef bint was_too_small(layer) except -1:
    """By now it may be gone, or have PyTorch's class again."""
    return getattr(layer, "_fallback", None) == TOO_SMALL and layer._is_selective


cdef bint were_handed_over(tuple layers) except -1:
    for reference in layers:
        if not was_too_small(reference()):
            return False
    return True


def note(module, tuple args, list layers):
    """`module` has been called with `args`, and its fuser has seen `layers`."""
    if not layers or not was_too_small(layers[0]):
        return
    cdef Call call = Call()
    call.layers, call.nbytes = tuple(map(weakref.ref, layers)), input_bytes(args)
    if call.nbytes < 0 or not were_handed_over(call.layers):
        return
    if not (args[0].is_cpu and args[0].numel() >= CPU_ELEMENTS):
        key = id(module)
        call.owner = weakref.ref(module, lambda _, forget=calls.pop: forget(key, None))
        call.circumstances = circumstances(module, args[0])
        calls[key] = call


def is_idle(module, tuple args):
    """Whether this call is no larger than a noted one, so that it had better run as written."""
    cdef Call call = calls.get(<size_t><PyObject *>module)
    if call is None or call.repeats == IDLE_CALLS:
        return False
    call.repeats += 1
    return (
        0 <= input_bytes(args) <= call.nbytes
        and circumstances(module, args[0]) == call.circumstances
        and were_handed_over(call.layers)
    )
