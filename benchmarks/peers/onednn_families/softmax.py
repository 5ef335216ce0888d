"""Softmax and log-softmax in oneDNN."""

from __future__ import annotations

from dnnl_lz.bench.families.softmax import Softmax
from dnnl_lz.bench.operation import Case

from .. import onednn
from . import Inputs, timed_pass


def calls(operation: Softmax, case: Case, inputs: Inputs) -> list[onednn.Call]:
    forward = onednn.softmax_forward(
        case.src, axis=operation.axis, log=operation.log, training=case.is_backward
    )
    return [timed_pass(case, inputs, forward, onednn.softmax_backward)]
