"""Fused attention, under each of the names that PyTorch's kernels give it."""

from __future__ import annotations

from typing import Any

from ...._graph import ops
from ...._graph.ir import Value
from ...._graph.ops import gradients
from .rules import RULES, Context, Results, full_name, fused_rule, require, rule

_CPU, _FLASH, _EFFICIENT, _CUDNN = (
    f"_scaled_dot_product_{name}"
    for name in (
        "flash_attention_for_cpu",
        "flash_attention",
        "efficient_attention",
        "cudnn_attention",
    )
)
# The corner that each one's causal mask runs into.
ATTENTIONS = {
    **dict.fromkeys(map(full_name, (_CPU, _EFFICIENT, _CUDNN)), "top_left"),
    full_name(_FLASH): "bottom_right",
}


def _attend(
    heads: tuple[Value, Value, Value],
    mask: Value | None,
    dropout: float,
    causal: str | None,
    scale: float | None,
) -> Value:
    require(not dropout, "it has dropout")
    return ops.attention(*heads, mask, scale=scale, causal=causal)


def _corner(name: str, is_causal: bool) -> str | None:
    return ATTENTIONS[full_name(name)] if is_causal else None


@rule(_CPU)
def _on_a_cpu(at: Context, query: Value, key: Value, value: Value, *options: Any) -> Value:
    dropout, is_causal, mask, scale = options
    return _attend((query, key, value), mask, dropout, _corner(_CPU, is_causal), scale)


@rule(_FLASH)
def _flash(at: Context, query: Value, key: Value, value: Value, *options: Any) -> Value:
    dropout, is_causal, _, scale = options
    return _attend((query, key, value), None, dropout, _corner(_FLASH, is_causal), scale)


@rule(_EFFICIENT, _CUDNN)
def _with_bias(at: Context, query: Value, key: Value, value: Value, *options: Any) -> Value:
    mask, _, dropout, is_causal, *_, scale = options
    return _attend((query, key, value), mask, dropout, _corner(_EFFICIENT, is_causal), scale)


def _split(arguments: tuple[Any, ...]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options and the tensors among those of `fused.attention`."""
    *tensors, scale, is_causal, _ = arguments
    options = {"scale": scale, "causal": "top_left" if is_causal else None}
    return options, dict(zip(("query", "key", "value", "mask"), tensors, strict=True))


@fused_rule
def attention(at: Context, *arguments: Any) -> Results:
    options, tensors = _split(arguments)
    return list(gradients.attention_in_training(options, **tensors).values())


@fused_rule
def attention_backward(
    at: Context, gradient: Value, dst: Value, workspace: Value, *arguments: Any
) -> Results:
    options, tensors = _split(arguments)
    saved = {"diff_dst": gradient, "dst": dst, "workspace": workspace}
    return list(gradients.attention_gradients(options, **tensors, **saved).values())


def _custom(at: Context, *arguments: Any) -> Results:
    """Our own operator, whose last argument says whether it is in training."""
    if arguments[-1]:
        return attention(at, *arguments)
    options, tensors = _split(arguments)
    return [ops.attention(**tensors, **options)]


def _custom_backward(at: Context, *arguments: Any) -> Results:
    *tensors, dst, workspace, gradient, scale, is_causal = arguments
    return attention_backward(at, gradient, dst, workspace, *tensors, scale, is_causal, None)


RULES["dnnl_lz.attention.default"] = _custom
RULES["dnnl_lz.attention_backward.default"] = _custom_backward
