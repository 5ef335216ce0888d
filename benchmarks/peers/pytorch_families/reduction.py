"""Reductions in PyTorch."""

from __future__ import annotations

import torch

from dnnl_lz.bench.families.reduction import Reduction
from dnnl_lz.bench.operation import Case, Shape

from . import Work


def work(operation: Reduction, case: Case) -> Work:
    functions = {"mean": torch.mean, "sum": torch.sum, "max": torch.amax}
    reduce, axes = functions.get(operation.algorithm, _norm), operation.axes
    return Work(lambda t: reduce(t["src"], dim=axes, keepdim=True))


def _norm(src: torch.Tensor, dim: Shape, keepdim: bool) -> torch.Tensor:
    if src.is_cuda:
        return torch.linalg.vector_norm(src, dim=dim, keepdim=keepdim)
    # On a CPU, vector_norm over an outer axis is many times slower than this.
    return src.square().sum(dim, keepdim).sqrt_()
