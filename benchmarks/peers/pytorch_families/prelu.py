"""PReLU in PyTorch."""

from __future__ import annotations

import torch
import torch.nn.functional as F

from dnnl_lz.bench.families.prelu import PReLU
from dnnl_lz.bench.operation import Case

from . import Tensors, Work, aten


def work(operation: PReLU, case: Case) -> Work:
    return Work(_backward if case.is_backward else _forward)


def _forward(t: Tensors) -> torch.Tensor:
    return F.prelu(t["src"], t["weights"].flatten())


def _backward(t: Tensors) -> tuple[torch.Tensor, ...]:
    diff_src, terms = aten._prelu_kernel_backward(t["diff_dst"], t["src"], t["weights"])
    return diff_src, terms.sum_to_size(t["weights"].shape)
