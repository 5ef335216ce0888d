"""Fusing a batch norm with the add and the ReLU that its caller applies to it.

A module with something to fuse gets a subclass of its class, whose `forward` runs the rewritten
graph for as long as the trace's assumptions hold. When they do not, it traces again.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn.modules import module as module_internals

from . import _tracing
from ._activations import ReLU
from ._sandbox import ARITHMETIC
from ._tracing import BATCH_NORMS, layer_class, original_class

WITH_RELU = "batch norm + ReLU"
WITH_ADD_RELU = "batch norm + add + ReLU"

# A module that has been seen in more states than this runs its own `forward` in any further one.
_MAX_PROGRAMS = 8
_PROGRAMS = "_fused_programs"
_RELU_TARGETS = (torch.relu, torch.relu_, nn.functional.relu, "relu", "relu_")
_ADD_TARGETS = (operator.add, torch.add, "add")
_IN_PLACE_ADD_TARGETS = (operator.iadd, "add_")
# These return a new tensor, which nothing else can reach and change.
_PRODUCERS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.Linear)
# torch.fx writes ``(-2) ** n`` without brackets, and lets ``n += 1`` rebind the old number's name.
_MISSPELT_OPERATORS = (operator.pow, *[getattr(operator, f"i{name}") for name in ARITHMETIC])
_COPYING_METHODS = ("__reduce__", "__reduce_ex__", "__deepcopy__", "__copy__", "__getattribute__")


class Program:
    """A module's `forward` in one state. `run` is None if nothing could be fused."""

    def __init__(self, module: nn.Module) -> None:
        trace = _tracing.Trace(module)
        self.assumptions, self.arity, self.failure = trace.assumptions, trace.arity, trace.failure
        self.fused = {} if trace.failure else _fuse_all(trace.graph)
        self.run: Callable[..., Any] | None = None
        if self.fused:
            try:
                self.run = _generate(trace.graph)
            except (RuntimeError, SyntaxError, AttributeError) as error:
                self.fused, self.failure = {}, f"torch.fx cannot write it as code ({error})"


def _operate(name: str, *operands: Any) -> Any:
    return getattr(operator, name)(*operands)


def _generate(graph: fx.Graph) -> Callable[..., Any]:
    for node in graph.nodes:
        if node.target in _MISSPELT_OPERATORS:
            node.target, node.args = _operate, (node.target.__name__, *node.args)
    code = graph.python_code("self")
    scope = dict(code.globals)
    exec(compile(code.src, "<forward fused by dnnl_lz>", "exec"), scope)
    forward: Callable[..., Any] = scope["forward"]
    return forward


def _fuse_all(graph: fx.Graph) -> dict[str, str]:
    """Rewrite `graph`, and return what each fused batch norm has become, by its name."""
    fused = {}
    for relu in [node for node in graph.nodes if _is_relu(node)]:
        source = relu.args[0]
        if _is_lone_batch_norm(source):
            fused[source.target] = WITH_RELU
            _replace(source, [source, relu], source, ())
        elif (batch_norm := _fusable_operand(source, relu)) is not None:
            fused[batch_norm.target] = WITH_ADD_RELU
            addend = source.args[1] if source.args[0] is batch_norm else source.args[0]
            in_place = source.target in _IN_PLACE_ADD_TARGETS
            _replace(batch_norm, [batch_norm, source, relu], source, (addend,), in_place=in_place)
    return fused


def _is_relu(node: fx.Node) -> bool:
    if node.op == "call_module":
        return layer_class(node) in (nn.ReLU, ReLU)
    return node.op != "get_attr" and node.target in _RELU_TARGETS and bool(node.args)


def _is_lone_batch_norm(node: Any) -> bool:
    return layer_class(node) in BATCH_NORMS and len(node.users) == 1


def _fusable_operand(add: Any, relu: fx.Node) -> Any:
    """The batch norm among the operands of `add` that can join it and `relu`, if any."""
    if not isinstance(add, fx.Node) or add.op not in ("call_function", "call_method"):
        return None
    if add.next is not relu or len(add.users) != 1 or len(add.args) != 2 or add.kwargs:
        return None
    if add.target not in (*_ADD_TARGETS, *_IN_PLACE_ADD_TARGETS) or add.args[0] is add.args[1]:
        return None
    # An in-place add changes its first operand, which must therefore be the one that vanishes.
    operands = add.args if add.target in _ADD_TARGETS else add.args[:1]
    fusable = (node for node in operands if _is_lone_batch_norm(node) and _can_delay(node, add))
    return next(fusable, None)


def _can_delay(batch_norm: Any, add: fx.Node) -> bool:
    """Whether the nodes in between can neither change the input nor run the same layer."""
    source, node = batch_norm.args[0], batch_norm.next
    is_private = layer_class(source) in _PRODUCERS and len(source.users) == 1
    while node is not add:
        if not is_private or "module" not in node.meta:
            return False
        if batch_norm.meta["module"] in node.meta["module"].modules():
            return False
        node = node.next
    return True


def _replace(
    batch_norm: Any, nodes: list[fx.Node], place: fx.Node, addends: tuple[Any, ...], **options: bool
) -> None:
    graph = place.graph
    with graph.inserting_before(place):
        layer = graph.create_node("get_attr", batch_norm.target)
        fused = graph.call_method("_with_relu", (layer, batch_norm.args[0], *addends), {**options})
    layer.meta["module"] = fused.meta["module"] = batch_norm.meta["module"]
    nodes[-1].replace_all_uses_with(fused)
    for node in reversed(nodes):
        graph.erase_node(node)


def program_of(module: nn.Module) -> Program | None:
    """The Program for a fused module as it is now."""
    programs = module.__dict__.get(_PROGRAMS, ())
    for program in programs:
        if _tracing.holds(program.assumptions, module):
            return program  # type: ignore[no-any-return]
    if torch.compiler.is_compiling() or len(programs) >= _MAX_PROGRAMS:
        return None
    traced = Program(module)
    module.__dict__[_PROGRAMS] = (traced, *programs)
    return traced


def _has_global_hooks() -> bool:
    return bool(
        module_internals._global_forward_hooks
        or module_internals._global_forward_pre_hooks
        or module_internals._global_backward_hooks
        or module_internals._global_backward_pre_hooks
    )


@functools.cache
def _fused_class(base: Any) -> Any:
    @functools.wraps(base.forward)
    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        is_usual = not kwargs and all(isinstance(arg, Tensor) for arg in args)
        program = program_of(self) if is_usual and not _has_global_hooks() else None
        if program is None or program.run is None or len(args) != program.arity:
            return base.forward(self, *args, **kwargs)
        return program.run(self, *args)

    def reduce(self: nn.Module, protocol: int) -> tuple[Any, ...]:
        state = dict(self.__getstate__())  # type: ignore[no-untyped-call]
        state.pop(_PROGRAMS, None)
        return revive, (base,), state

    def restore(self: nn.Module, state: dict[str, Any]) -> None:
        base.__setstate__(self, state)
        program_of(self)

    members = {
        "forward": forward,
        "_unfused_class": base,
        "__reduce_ex__": reduce,
        "__setstate__": restore,
        "__module__": base.__module__,
        "__doc__": base.__doc__,
    }
    return type(base)(base.__name__, (base,), members)


def revive(base: Any) -> Any:
    """An empty fused module. Saved models name this function."""
    return base.__new__(_fused_class(base))


def is_fused(module: nn.Module) -> bool:
    """Whether `fuse` has given `module` another class."""
    return original_class(module) is not type(module)


def obstacle(module: nn.Module) -> str | None:
    """Why `module` must keep its class, whatever its `forward` does."""
    kind = original_class(module)
    if "forward" in module.__dict__:
        return "its forward was replaced"
    if any(
        getattr(kind, name, None) is not getattr(nn.Module, name, None) for name in _COPYING_METHODS
    ):
        return "its class copies itself in its own way"
    if torch.nn.utils.parametrize.is_parametrized(module):
        return "it is parametrized"
    return None


def failure(module: nn.Module) -> str | None:
    """Why `fuse` leaves `module` as it is, unless there is simply nothing to fuse."""
    if reason := obstacle(module):
        return reason
    program = Program(module)
    if program.fused and _subclass(module) is None:
        return "its class refuses a subclass"
    return program.failure


def _subclass(module: nn.Module) -> Any:
    try:
        return _fused_class(original_class(module))
    except Exception:  # The user's __init_subclass__ or metaclass may raise anything.
        return None


def fuse(module: nn.Module) -> None:
    """Make `module` run fused layers, if its own `forward` has any to fuse."""
    if is_fused(module):
        module.__dict__.pop(_PROGRAMS, None)
    elif obstacle(module) is None and _tracing.has_batch_norm(module) and Program(module).fused:
        module.__class__ = _subclass(module) or type(module)
    if is_fused(module):
        program_of(module)
