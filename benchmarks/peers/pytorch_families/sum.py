"""The sum of several tensors in PyTorch."""

from __future__ import annotations

import torch

from dnnl_lz.bench.families.sum import Sum
from dnnl_lz.bench.operation import Case

from . import Tensors, Work


def work(operation: Sum, case: Case) -> Work:
    names = list(case.inputs)

    def add(t: Tensors) -> torch.Tensor:
        total = t[names[0]] + t[names[1]]
        for name in names[2:]:
            total += t[name]
        return total

    return Work(add)
