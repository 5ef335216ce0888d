"""Softmax and log-softmax in PyTorch."""

from __future__ import annotations

import torch
import torch.nn.functional as F

from dnnl_lz.bench.families.softmax import Softmax
from dnnl_lz.bench.operation import Case

from . import Tensors, Work, aten


def work(operation: Softmax, case: Case) -> Work:
    softmax = F.log_softmax if operation.log else F.softmax
    gradient = aten._log_softmax_backward_data if operation.log else aten._softmax_backward_data
    # PyTorch would first copy a channels-last tensor; a view with the channels last needs no copy.
    axis = operation.axis
    place = -1 if case.layout == "nhwc" else axis

    def forward(t: Tensors) -> torch.Tensor:
        return softmax(t["src"].movedim(axis, place), place).movedim(place, axis)

    def backward(t: Tensors) -> torch.Tensor:
        diff_dst, dst = t["diff_dst"].movedim(axis, place), t["dst"].movedim(axis, place)
        diff_src: torch.Tensor = gradient(diff_dst, dst, place, dst.dtype)
        return diff_src.movedim(place, axis)

    return Work(backward, lambda t: {"dst": forward(t)}) if case.is_backward else Work(forward)
