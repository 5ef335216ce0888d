"""Element-wise operations on two tensors in oneDNN."""

from __future__ import annotations

from dnnl_lz.bench.families.binary import Binary
from dnnl_lz.bench.operation import Case

from .. import onednn
from . import Inputs, bind


def calls(operation: Binary, case: Case, inputs: Inputs) -> list[onednn.Call]:
    binary = onednn.binary(case.src, operation.src1(case), case.dst, operation.algorithm)
    return [bind(binary, inputs)]
