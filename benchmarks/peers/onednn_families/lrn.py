"""Local response normalization in oneDNN."""

from __future__ import annotations

from dnnl_lz.bench.families.lrn import LRN
from dnnl_lz.bench.operation import Case

from .. import onednn
from . import Inputs, timed_pass


def calls(operation: LRN, case: Case, inputs: Inputs) -> list[onednn.Call]:
    forward = onednn.lrn_forward(
        case.src,
        local_size=operation.size,
        alpha=operation.alpha,
        beta=operation.beta,
        k=operation.k,
        training=case.is_backward,
    )
    return [timed_pass(case, inputs, forward, onednn.lrn_backward)]
