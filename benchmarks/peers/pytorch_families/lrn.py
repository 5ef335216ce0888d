"""Local response normalization in PyTorch."""

from __future__ import annotations

import torch.nn.functional as F

from dnnl_lz.bench.families.lrn import LRN
from dnnl_lz.bench.operation import Case

from . import Work


def work(operation: LRN, case: Case) -> Work:
    options = (operation.size, operation.alpha, operation.beta, operation.k)
    return Work(lambda t: F.local_response_norm(t["src"], *options), autograd=case.is_backward)
