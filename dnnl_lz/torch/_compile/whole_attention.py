"""Keeps attention in one piece in training, where PyTorch would spell it out.

It does so wherever its own kernels refuse, as for a mask that is repeated along the keys. The
passes recognize those parts in inference, but autograd would differentiate them one by one.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true
from torch.nn.functional import scaled_dot_product_attention
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from .._attention import _shape_obstacle
from .._context import is_transforming
from .._obstacles import is_number
from .._runtime import FLOATS
from .partition import obstacle


def keep_attention_whole(module: GraphModule) -> None:
    """Changes Dynamo's graph and those inside it, before AOTAutograd traces them."""
    for part in (part for part in module.modules() if isinstance(part, GraphModule)):
        calls = [node for node in part.graph.nodes if node.target is scaled_dot_product_attention]
        for node in calls:
            heads = *node.args[:3], *map(node.kwargs.get, ("query", "key", "value"))
            node.target = whole_attention
            node.update_kwarg("copies", any(_is_written(x) for x in heads if isinstance(x, Node)))
        if calls:
            part.recompile()


def whole_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    copies: bool,
    **options: Any,
) -> Tensor:
    """PyTorch's goes first, to check the arguments and show its choice. It is dropped if unread.

    Its parts save none of the caller's tensors, which may so be written to afterwards. Ours saves
    copies of the mask and the result, and if it `copies` also of query, key and value.
    """
    heads, mask, scale = (query, key, value), attn_mask, options.get("scale")
    theirs = scaled_dot_product_attention(*heads, mask, dropout_p, is_causal, **options)
    if (
        theirs.grad_fn is None
        or "ScaledDotProduct" in theirs.grad_fn.name()
        or not is_number(dropout_p, 0, 0)
        or not (scale is None or is_number(scale))
        or not all(_suits(x) for x in (*heads, theirs))
        or (mask is not None and (mask.requires_grad or is_traceable_wrapper_subclass(mask)))
        or (is_transforming() or forward_ad._current_level >= 0)
        or not theirs.is_contiguous()
        or _shape_obstacle(*heads, bool(options.get("enable_gqa")))
    ):
        return theirs
    if mask is not None:
        is_cast = mask.is_floating_point() and torch.is_autocast_enabled(mask.device.type)
        mask = _unrepeated(mask).to(theirs.dtype if is_cast else mask.dtype, copy=True)
    scale = int(query.shape[-1]) ** -0.5 if scale is None else scale
    ours: list[Tensor] = torch.ops.dnnl_lz.attention(
        *(x.to(theirs.dtype, copy=copies) for x in heads), mask, scale, is_causal, True
    )
    # What follows was traced with these strides.
    return ours[0].clone(memory_format=torch.contiguous_format)


def _is_written(node: Node) -> bool:
    """Whether anything in the graph changes its result in place."""
    traced = node.meta.get("example_value")
    return isinstance(traced, Tensor) and not traced.is_inference() and traced._version > 0


def _unrepeated(x: Tensor) -> Tensor:
    for axis, stride in enumerate(x.stride()):
        if statically_known_true(stride == 0):
            x = x.narrow(axis, 0, 1)
    return x


def _suits(x: Tensor) -> bool:
    return (
        not (x.is_nested or is_traceable_wrapper_subclass(x))
        and x.ndim == 4
        and x.dtype in FLOATS
        and not free_unbacked_symbols(x)
        and x.numel() > 0
        and not obstacle(x.device)
    )
