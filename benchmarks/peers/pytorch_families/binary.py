"""Element-wise operations on two tensors in PyTorch."""

from __future__ import annotations

import torch

from dnnl_lz.bench.families.binary import Binary
from dnnl_lz.bench.operation import Case

from . import Work


def work(operation: Binary, case: Case) -> Work:
    combine = torch.add if operation.algorithm == "add" else torch.mul
    return Work(lambda t: combine(t["src0"], t["src1"]))
