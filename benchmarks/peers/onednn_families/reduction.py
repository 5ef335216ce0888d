"""Reductions in oneDNN."""

from __future__ import annotations

from dnnl_lz.bench.families.reduction import Reduction
from dnnl_lz.bench.operation import Case

from .. import onednn
from . import Inputs, bind


def calls(operation: Reduction, case: Case, inputs: Inputs) -> list[onednn.Call]:
    return [bind(onednn.reduction(case.src, case.dst, operation.algorithm), inputs)]
