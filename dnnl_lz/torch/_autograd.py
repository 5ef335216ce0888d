"""One definition of a layer serves eager autograd and the compiler."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.autograd import forward_ad

from . import _context, _replay, _tape
from ._obstacles import check_storage, is_plain

_Layer = TypeVar("_Layer", bound=Callable[..., Tensor | str])

Kernel = Callable[..., list[Tensor]]
Gradients = Sequence[Tensor | None]
Saved = Sequence[Any]


class Operation:
    """A subclass defines the layer `name`, and registers the custom operators ``dnnl_lz::name``
    and ``dnnl_lz::name_backward``. Only the first output of `forward` has a gradient.

    The dispatcher costs more host time than the launches do, so eager calls go around it.
    """

    # These two run the kernels. Their annotations are the operators' schemas.
    forward: Kernel
    backward: Kernel
    # The same signatures; they only describe the outputs.
    fake_forward: Kernel
    fake_backward: Kernel
    # (ctx, inputs, outputs) keeps what the next two need.
    save: Callable[..., None]
    # (ctx, saved, gradient, backward) gives the gradients of the tensor inputs, which come first.
    gradients: Callable[..., Gradients]
    # (ctx, saved, gradient) gives the same from PyTorch's operators, which others can follow.
    gradients_by_pytorch: Callable[..., Gradients]
    # The saved tensors that `gradients` reads.
    read_by_kernels = slice(None)

    # These are made from the above: (differentiable, *inputs) runs the layer, and the other two
    # are the parts of its autograd function.
    run: Callable[..., Sequence[Tensor]]
    set_up: Callable[..., None]
    eager_backward: Callable[..., tuple[Any, ...]]

    def __init_subclass__(cls, name: str) -> None:
        forward_op = _register(name, cls.forward, cls.fake_forward)
        backward_op = _register(f"{name}_backward", cls.backward, cls.fake_backward)

        def set_up(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
            ctx.mark_non_differentiable(*output[1:])
            ctx.set_materialize_grads(False)
            ctx.arity = len(inputs)
            cls.save(ctx, inputs, output)

        def launch_backward(*inputs: Any) -> list[Tensor]:
            return _replay.call(cls.backward, inputs)

        def pull_back(ctx: Any, gradient: Tensor | None, dispatched: bool) -> tuple[Any, ...]:
            found: Gradients = ()
            if gradient is not None:
                saved = ctx.saved_tensors  # A checkpoint gives them only once.
                if dispatched and _operators_can_pull_back():
                    found = cls.gradients(ctx, saved, gradient, backward_op)
                elif not dispatched and kernels_can_pull_back(gradient, saved[cls.read_by_kernels]):
                    found = cls.gradients(ctx, saved, gradient, launch_backward)
                else:
                    found = cls.gradients_by_pytorch(ctx, saved, gradient)
            return (*found, *[None] * (ctx.arity - len(found)))

        def eager_forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
            outputs = _replay.call(cls.forward, inputs)
            set_up(ctx, inputs, outputs)
            return tuple(outputs)

        def eager_backward(ctx: Any, gradient: Tensor | None, *_: Any) -> tuple[Any, ...]:
            return pull_back(ctx, gradient, _context.is_compiling())

        forward_op.register_autograd(
            lambda ctx, gradients: pull_back(ctx, gradients[0], True), setup_context=set_up
        )
        apply = taped_function(cls.__name__, eager_forward, eager_backward)

        def run(differentiable: bool, *inputs: Any) -> Any:
            if _context.needs_dispatcher():
                return forward_op(*inputs)
            return apply(*inputs) if differentiable else cls.forward(*inputs)

        cls.run, cls.set_up = staticmethod(run), staticmethod(set_up)
        cls.eager_backward = staticmethod(eager_backward)


def _operators_can_pull_back() -> bool:
    """Our backward operators have no derivatives, nor rules for transforms."""
    has_tangents = forward_ad._current_level >= 0
    return not (torch.is_grad_enabled() or has_tangents or _context.is_transforming())


def kernels_can_pull_back(gradient: Tensor, saved: Saved) -> bool:
    """Whether a backward pass may launch kernels, which nothing in PyTorch can follow."""
    return not torch.is_grad_enabled() and _replay.call(_are_unseen, (gradient, *saved))


def _are_unseen(*tensors: Tensor | None) -> bool:
    return not _context.is_observed() and all(own is None or is_plain(own) for own in tensors)


def replayed(layer: _Layer) -> _Layer:
    """`layer`, on the compiled path where it can be. It must change nothing but its result."""

    def run(*arguments: Any) -> Any:
        return layer(*arguments) if _context.is_compiling() else _replay.call(layer, arguments)

    return functools.update_wrapper(run, layer)  # type: ignore[return-value]


def eager_function(name: str, forward: Callable[..., Any], backward: Callable[..., Any]) -> Any:
    """The `apply` of an autograd function with these two methods."""
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(f"DnnlLz{name}", (torch.autograd.Function,), methods)
    # Function.apply only adds support for transforms, under which no layer gets here.
    return super(torch.autograd.Function, function).apply


def taped_function(
    name: str, forward: Callable[..., tuple[Tensor, ...]], backward: Callable[..., tuple[Any, ...]]
) -> Callable[..., Sequence[Tensor]]:
    """The same, for a function that a module's later calls may replay.

    `forward` must materialize no gradients, and `backward` give ``ctx.arity`` of them.
    """

    def replayed_backward(ctx: Any, *gradients: Tensor | None) -> tuple[Any, ...]:
        if _context.is_dynamo_compiling():
            return backward(ctx, *gradients)
        return _tape.backward(ctx, backward, gradients)

    def noted_forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
        outputs = forward(ctx, *inputs)
        _tape.note_node(twin, ctx, inputs, outputs)
        return outputs

    twin = eager_function(name, _tape.forward, replayed_backward)
    return eager_function(name, noted_forward, backward)  # type: ignore[no-any-return]


def _register(name: str, kernel: Kernel, fake: Kernel) -> Any:
    @functools.wraps(kernel)
    def checked(*inputs: Any) -> list[Tensor]:
        for value in inputs:
            if isinstance(value, Tensor):
                check_storage(value)
        return kernel(*inputs)

    schema = torch.library.infer_schema(kernel, mutates_args=())
    operator = torch.library.custom_op(f"dnnl_lz::{name}", checked, mutates_args=(), schema=schema)
    operator.register_fake(fake)
    return operator


def differentiate(
    function: Callable[..., Tensor], inputs: Sequence[Tensor | None], gradient: Tensor
) -> list[Tensor | None]:
    """The gradients of ``function(*inputs)``, with a graph if autograd is recording."""
    with _as_forward_pass(gradient):
        # Views keep apart inputs that are the same tensor, or that depend on one another.
        views = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
        wanted = [view for view in views if view is not None and view.requires_grad]
        if not wanted:
            return [None] * len(views)
        result = function(*views)
    with torch.autocast(gradient.device.type, enabled=False):
        records = torch.is_grad_enabled()
        found = iter(torch.autograd.grad(result, wanted, gradient, create_graph=records))
    return [next(found) if view is not None and view.requires_grad else None for view in views]


def transpose(
    function: Callable[..., Tensor], shape: Sequence[int], dtype: torch.dtype, gradient: Tensor
) -> list[Tensor | None]:
    """The same for a linear `function` of one tensor, whose values do not matter."""
    with _as_forward_pass(gradient):
        src = torch.zeros(shape, dtype=dtype, device=gradient.device, requires_grad=True)
    return differentiate(function, [src], gradient)


@contextlib.contextmanager
def _as_forward_pass(gradient: Tensor) -> Iterator[None]:
    """Where the forward pass ran: with a graph, and outside any transform of the backward one."""
    with (
        temporarily_clear_interpreter_stack(),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(gradient.device.type, enabled=False),
    ):
        yield
