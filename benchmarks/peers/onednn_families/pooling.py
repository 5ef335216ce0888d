"""Max and average pooling in oneDNN."""

from __future__ import annotations

from dnnl_lz.bench.families.pooling import Pooling
from dnnl_lz.bench.operation import Case

from .. import onednn
from . import Inputs, timed_pass


def calls(operation: Pooling, case: Case, inputs: Inputs) -> list[onednn.Call]:
    forward = onednn.pooling_forward(
        case.src,
        case.dst,
        operation.algorithm,
        kernel=operation.kernel,
        strides=operation.stride,
        padding=operation.padding,
        training=operation.mode != "forward",
    )
    return [timed_pass(case, inputs, forward, onednn.pooling_backward)]
