"""Layer and RMS normalization in PyTorch."""

from __future__ import annotations

import torch
import torch.nn.functional as F

from dnnl_lz.bench.families.layer_norm import LayerNorm
from dnnl_lz.bench.operation import Case

from . import Tensors, Work, aten


def work(operation: LayerNorm, case: Case) -> Work:
    row, eps = list(case.shape[-1:]), operation.eps
    if case.is_backward:
        return _rms_backward(row, eps) if operation.rms else _layer_backward(row, eps)
    if operation.rms:
        return Work(lambda t: F.rms_norm(t["src"], row, t["scale"], eps))
    return Work(lambda t: F.layer_norm(t["src"], row, t["scale"], t["shift"], eps))


def _layer_backward(row: list[int], eps: float) -> Work:
    def statistics(t: Tensors) -> Tensors:
        _, mean, rstd = aten.native_layer_norm(t["src"], row, t["scale"], t["shift"], eps)
        return {"mean": mean, "rstd": rstd}

    def backward(t: Tensors) -> tuple[torch.Tensor, ...]:
        saved = (t["mean"], t["rstd"], t["scale"], t["shift"])
        return tuple(
            aten.native_layer_norm_backward(t["diff_dst"], t["src"], row, *saved, [True] * 3)
        )

    return Work(backward, statistics)


def _rms_backward(row: list[int], eps: float) -> Work:
    def statistics(t: Tensors) -> Tensors:
        return {"rstd": torch.rsqrt(t["src"].float().square().mean(-1, keepdim=True) + eps)}

    def backward(t: Tensors) -> tuple[torch.Tensor, ...]:
        if not t["src"].is_cuda:
            # Only CUDA has a fused kernel.
            return _rms_gradients(t)
        saved = (t["rstd"], t["scale"])
        return tuple(
            aten._fused_rms_norm_backward(t["diff_dst"], t["src"], row, *saved, [True] * 2)
        )

    return Work(backward, statistics, for_compiler=_rms_gradients)


def _rms_gradients(t: Tensors) -> tuple[torch.Tensor, ...]:
    dtype, diff_dst, scale = t["src"].dtype, t["diff_dst"].float(), t["scale"].float()
    normalized = t["src"] * t["rstd"]
    terms = diff_dst * normalized
    projection = (terms * scale).mean(-1, keepdim=True)
    diff_src = (diff_dst * scale).addcmul_(normalized, projection, value=-1).mul_(t["rstd"])
    return diff_src.to(dtype), terms.sum((0, 1)).to(dtype)
