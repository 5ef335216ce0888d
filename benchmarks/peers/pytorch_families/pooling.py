"""Max and average pooling in PyTorch."""

from __future__ import annotations

import torch.nn.functional as F

from dnnl_lz.bench.families.pooling import Pooling
from dnnl_lz.bench.operation import Case

from . import Function, Work


def work(operation: Pooling, case: Case) -> Work:
    return Work(_forward(operation, case), autograd=operation.mode != "forward")


def _forward(operation: Pooling, case: Case) -> Function:
    if operation.kernel is not None:
        window = (operation.kernel, operation.stride, operation.padding)
        maximum = F.max_pool3d if len(case.shape) == 5 else F.max_pool2d
        pool = maximum if operation.algorithm == "max" else F.avg_pool2d
        return lambda t: pool(t["src"], *window)
    if operation.algorithm != "max":
        return lambda t: F.adaptive_avg_pool2d(t["src"], 1)
    if case.is_backward:
        return lambda t: F.adaptive_max_pool2d(t["src"], 1)
    # Faster than the pooling function, which also finds indices; but its gradient splits ties.
    return lambda t: t["src"].amax((2, 3), keepdim=True)
