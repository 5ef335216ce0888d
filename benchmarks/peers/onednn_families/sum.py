"""The sum of several tensors in oneDNN."""

from __future__ import annotations

from dnnl_lz.bench.families.sum import Sum
from dnnl_lz.bench.operation import Case

from .. import onednn
from . import Inputs


def calls(operation: Sum, case: Case, inputs: Inputs) -> list[onednn.Call]:
    return [onednn.weighted_sum([case.src] * operation.count, case.dst).bind(srcs=inputs.values())]
