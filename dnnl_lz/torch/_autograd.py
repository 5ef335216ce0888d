"""One definition of a layer serves eager autograd and the compiler."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ._runtime import is_plain

Kernel = Callable[..., list[Tensor]]
Gradients = Sequence[Tensor | None]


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
    # (ctx, gradient, backward) gives the gradients of the tensor inputs, which come first.
    gradients: Callable[..., Gradients]
    # (ctx, gradient) gives the same from PyTorch's operators, so that they have gradients too.
    gradients_by_pytorch: Callable[..., Gradients]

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

        def pull_back(ctx: Any, gradient: Tensor | None, backward: Kernel) -> tuple[Any, ...]:
            found: Gradients = ()
            if gradient is not None:
                if torch.is_grad_enabled() or not (backward is backward_op or is_plain(gradient)):
                    found = cls.gradients_by_pytorch(ctx, gradient)
                else:
                    found = cls.gradients(ctx, gradient, backward)
            return (*found, *[None] * (ctx.arity - len(found)))

        def eager_forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
            outputs = cls.forward(*inputs)
            set_up(ctx, inputs, outputs)
            return tuple(outputs)

        def eager_backward(ctx: Any, gradient: Tensor | None, *_: Any) -> tuple[Any, ...]:
            compiling = torch.compiler.is_compiling()
            return pull_back(ctx, gradient, backward_op if compiling else cls.backward)

        forward_op.register_autograd(
            lambda ctx, gradients: pull_back(ctx, gradients[0], backward_op), setup_context=set_up
        )
        apply = eager_function(cls.__name__, eager_forward, eager_backward)

        def run(differentiable: bool, *inputs: Any) -> Any:
            if torch.compiler.is_compiling():
                return forward_op(*inputs)
            return apply(*inputs) if differentiable else cls.forward(*inputs)

        cls.run, cls.set_up = staticmethod(run), staticmethod(set_up)
        cls.eager_backward = staticmethod(eager_backward)


def eager_function(name: str, forward: Callable[..., Any], backward: Callable[..., Any]) -> Any:
    """The `apply` of an autograd function with these two methods."""
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(f"DnnlLz{name}", (torch.autograd.Function,), methods)
    # Function.apply only adds support for transforms, under which no layer gets here.
    return super(torch.autograd.Function, function).apply


def _register(name: str, kernel: Kernel, fake: Kernel) -> Any:
    operator = torch.library.custom_op(f"dnnl_lz::{name}", kernel, mutates_args=())
    operator.register_fake(fake)
    return operator


def differentiate(
    function: Callable[..., Tensor], inputs: Sequence[Tensor | None], gradient: Tensor
) -> list[Tensor | None]:
    """The gradients of ``function(*inputs)``, with a graph if autograd is recording."""
    records = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast(gradient.device.type, enabled=False):
        # Views keep apart inputs that are the same tensor, or that depend on one another.
        views = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
        wanted = [view for view in views if view is not None and view.requires_grad]
        if not wanted:
            return [None] * len(views)
        found = iter(torch.autograd.grad(function(*views), wanted, gradient, create_graph=records))
    return [next(found) if view is not None and view.requires_grad else None for view in views]
