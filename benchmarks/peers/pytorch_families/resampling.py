"""Nearest and bilinear upsampling in PyTorch."""

from __future__ import annotations

import torch.nn.functional as F

from dnnl_lz.bench.families.resampling import Resampling
from dnnl_lz.bench.operation import Case

from . import Work, aten


def work(operation: Resampling, case: Case) -> Work:
    size, shape = list(case.dst.shape[2:]), list(case.shape)
    # At a whole factor, PyTorch's "nearest" takes the same pixels as half-pixel coordinates.
    mode = "nearest" if operation.algorithm == "nearest" else "bilinear"
    if not case.is_backward:
        return Work(lambda t: F.interpolate(t["src"], size, mode=mode))
    if mode == "nearest":
        return Work(lambda t: aten.upsample_nearest2d_backward(t["diff_dst"], size, shape))
    return Work(lambda t: aten.upsample_bilinear2d_backward(t["diff_dst"], size, shape, False))
