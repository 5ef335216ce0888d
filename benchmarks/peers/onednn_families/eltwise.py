"""Activation functions in oneDNN."""

from __future__ import annotations

from dnnl_lz.bench.families.eltwise import Eltwise
from dnnl_lz.bench.operation import Case

from .. import onednn
from . import Inputs, timed_pass


def calls(operation: Eltwise, case: Case, inputs: Inputs) -> list[onednn.Call]:
    forward = onednn.eltwise_forward(
        case.src, operation.algorithm, alpha=operation.alpha, training=case.is_backward
    )
    return [timed_pass(case, inputs, forward, onednn.eltwise_backward)]
