"""Concatenation in PyTorch."""

from __future__ import annotations

import torch

from dnnl_lz.bench.families.concat import Concat
from dnnl_lz.bench.operation import Case

from . import Work


def work(operation: Concat, case: Case) -> Work:
    return Work(lambda t: torch.cat((t["src0"], t["src1"]), dim=1))
