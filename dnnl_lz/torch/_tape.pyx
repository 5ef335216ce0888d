"""Replaying a call that autograd records, and its backward pass.

The call must come to one autograd function, on its tensors as they are. Later calls apply a twin of
that function, whose two passes only allocate and launch.
"""

cimport cython
from cpython.object cimport PyObject

from dnnl_lz.torch._replay cimport (
    Replay, call_among, has_modes, has_strides, is_followed, is_tensor, recording,
)
from dnnl_lz.torch._script cimport pick, script_of

import weakref

import torch

from dnnl_lz.torch import _context
from dnnl_lz.torch._tensors import with_strides

cdef enum:
    # Autocast keeps one copy of a weight for all steps of a loop, and a Tape makes one for each.
    MOST_COPIES = 2

cdef object is_grad_enabled = torch.is_grad_enabled, saved_tensor_hooks = _context.top_hooks
cdef object wants_all_gradients = torch.autograd._is_checkpoint_valid
cdef object is_deterministic = torch._C._get_deterministic_algorithms


@cython.final
cdef class Tape(Replay):
    """Its Script keeps the function's differentiable outputs, and then what that saves.

    `state` holds the attributes of the function's context.
    """

    def __cinit__(self):
        self.nodes, self.pull_backs = [], {}

    cdef int keep(self, list launches, list given, result) except -1:
        nodes, self.nodes = self.nodes, None
        if len(nodes) != 1:
            return 0
        self.apply, self.state, inputs, outputs, saved = nodes[0]
        positions = {id(own): n for n, own in enumerate(given)}
        inputs = [own if isinstance(own, torch.Tensor) else None for own in inputs]
        if result is outputs[0] and all([own is None or id(own) in positions for own in inputs]):
            self.inputs = [positions.get(id(own)) for own in inputs]
            self.state["arity"] = len(inputs) + 1
            self.output_count, self.strides = len(outputs), result.stride()
            self.script = script_of(launches, given, [*outputs, *saved])
        return 0

    cdef object run_with(self, list given, list copies):
        """`run`, for a module. `copies` refers weakly to the memory of its calls' extra outputs."""
        if self.passes:
            return self.run(given)
        if self.script is None or saved_tensor_hooks(False) is not None:
            return None
        if are_too_many(copies) or not self.script.is_safe(given):
            return None
        cdef tuple outputs = self.apply(*pick(given, self.inputs), (self, given))
        if len(outputs) > 1:
            copies.append(weakref.ref(outputs[-1].untyped_storage()))
        return outputs[0]


cdef bint are_too_many(list copies) except -1:
    if len(copies) >= MOST_COPIES:
        copies[:] = [own for own in copies if own() is not None]
    return len(copies) >= MOST_COPIES


def note_node(apply, ctx, inputs, outputs):
    """Tell a first call that it has run the forward pass of a function, whose twin is `apply`."""
    replay = recording()
    if type(replay) is Tape:
        plain = set(map(id, ctx.non_differentiable or ()))
        outputs = [own for own in outputs if id(own) not in plain]
        (<Tape>replay).nodes.append((apply, dict(vars(ctx)), inputs, outputs, ctx.to_save or ()))


def forward(ctx, *inputs):
    """The forward pass of every twin. Its last input is the Tape, with the call's tensors."""
    cdef Tape tape
    tape, given = inputs[-1]
    cdef list kept = tape.script.run(given, None)
    (<dict>ctx.__dict__).update(tape.state)
    ctx.tape, ctx.materialize_grads = tape, False
    ctx.to_save = tuple(kept[tape.output_count:])
    return tuple(kept[:tape.output_count])


def backward(ctx, function, tuple gradients):
    """``function(ctx, *gradients)``, for the context of a twin."""
    cdef Tape tape = ctx.tape
    gradient = gradients[0]
    if not (is_tensor(<PyObject *>gradient) and has_strides(gradient) and is_plain(gradients)):
        return function(ctx, *gradients)
    # With the result's layout, no pass needs a copy that PyTorch would have to make.
    if gradient.stride() != tape.strides and not is_followed():
        if is_deterministic():  # The first call's kernels read it as it was.
            return function(ctx, *gradients)
        gradient = with_strides(gradient, tape.strides)
    cdef list tensors = [gradient]
    for own in <tuple>ctx.saved_tensors:
        if own is not None:
            tensors.append(own)
    key = None if wants_all_gradients() else wanted_inputs(ctx)
    return call_among(tape.pull_backs, key, function, (ctx, gradient, *gradients[1:]), tensors)


cdef bint is_plain(tuple gradients) except -1:
    """Whether this is a first derivative that nothing follows."""
    for own in gradients[1:]:
        if own is not None:
            return False
    return not (is_grad_enabled() or has_modes())


cdef tuple wanted_inputs(ctx):
    return tuple([node is not None and _context.is_wanted(node) for node, _ in ctx.next_functions])
