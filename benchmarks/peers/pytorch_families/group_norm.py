"""Group normalization in PyTorch."""

from __future__ import annotations

import functools
import math

import torch
import torch.nn.functional as F

from dnnl_lz.bench.families.group_norm import GroupNorm
from dnnl_lz.bench.operation import Case

from . import Tensors, Work, aten

_PLANE = (2, 3)


def work(operation: GroupNorm, case: Case) -> Work:
    """On CUDA, PyTorch's kernels copy channels-last tensors, so the compiler gets formulas."""
    groups, eps = operation.groups, operation.eps
    sizes = (*case.shape[:2], math.prod(case.shape[2:]), groups)

    def parameters(t: Tensors) -> Tensors:
        return {name: t[name].to(t["src"].dtype) for name in ("scale", "shift")}

    def forward(t: Tensors) -> torch.Tensor:
        dst = F.group_norm(t["src"], groups, t["scale"], t["shift"], eps)
        return F.silu(dst, inplace=True) if operation.swish else dst

    def saved(t: Tensors) -> Tensors:
        src, given = _as_kernels_need(t["src"]), parameters(t)
        _, mean, rstd = aten.native_group_norm(src, *given.values(), *sizes, eps)
        return given | {"saved_src": src, "mean": mean, "rstd": rstd}

    def backward(t: Tensors) -> tuple[torch.Tensor, ...]:
        tensors = (
            _as_kernels_need(t["diff_dst"]),
            t["saved_src"],
            t["mean"],
            t["rstd"],
            t["scale"],
        )
        return tuple(aten.native_group_norm_backward(*tensors, *sizes, [True] * 3))

    formula = functools.partial(_gradients if case.is_backward else _normalized, operation)
    for_compiler = formula if case.layout == "nhwc" else None
    if case.is_backward:
        return Work(backward, saved, for_compiler)
    return Work(forward, parameters, for_compiler)


def _as_kernels_need(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.contiguous() if tensor.is_cuda else tensor


def _normalized(operation: GroupNorm, t: Tensors) -> torch.Tensor:
    src = t["src"].float()
    variances, means = torch.var_mean(src, _PLANE, correction=0)
    mean = _group_mean(means, operation.groups)
    variance = _group_mean(variances + (means - mean).square(), operation.groups)
    gain = t["scale"] * torch.rsqrt(variance + operation.eps)
    dst = src * _planes(gain) + _planes(t["shift"] - mean * gain)
    return (F.silu(dst) if operation.swish else dst).to(t["src"].dtype)


def _gradients(operation: GroupNorm, t: Tensors) -> tuple[torch.Tensor, ...]:
    src, diff_dst, scale = t["src"].float(), t["diff_dst"].float(), t["scale"].float()
    width, area = src.shape[1] // operation.groups, src.shape[2] * src.shape[3]
    mean, rstd = (t[name].float().repeat_interleave(width, 1) for name in ("mean", "rstd"))
    diff_shift = diff_dst.sum(_PLANE)
    diff_scale = ((diff_dst * src).sum(_PLANE) - mean * diff_shift) * rstd
    slope = -_group_mean(scale * diff_scale, operation.groups) * rstd.square() / area
    offset = -_group_mean(scale * diff_shift, operation.groups) * rstd / area - slope * mean
    diff_src = diff_dst * _planes(scale * rstd) + src * _planes(slope) + _planes(offset)
    return diff_src.to(t["src"].dtype), diff_scale.sum(0), diff_shift.sum(0)


def _group_mean(values: torch.Tensor, groups: int) -> torch.Tensor:
    """For each image and channel, the mean of `values` over the channel's group."""
    grouped = values.unflatten(1, (groups, -1))
    return grouped.mean(2, keepdim=True).expand_as(grouped).flatten(1)


def _planes(values: torch.Tensor) -> torch.Tensor:
    return values[:, :, None, None]
