"""Changes of layout and type in PyTorch."""

from __future__ import annotations

import torch

from dnnl_lz.bench.families.reorder import Reorder
from dnnl_lz.bench.operation import Case

from . import Work


def work(operation: Reorder, case: Case) -> Work:
    if operation.change == "bf16":
        return Work(lambda t: t["src"].to(torch.bfloat16))
    other = torch.channels_last if case.layout == "nchw" else torch.contiguous_format
    return Work(lambda t: t["src"].contiguous(memory_format=other))
