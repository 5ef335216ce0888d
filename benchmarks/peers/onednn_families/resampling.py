"""Nearest and bilinear upsampling in oneDNN."""

from __future__ import annotations

from dnnl_lz.bench.families.resampling import Resampling
from dnnl_lz.bench.operation import Case

from .. import onednn
from . import Inputs, timed_pass


def calls(operation: Resampling, case: Case, inputs: Inputs) -> list[onednn.Call]:
    forward = onednn.resampling_forward(
        case.src, case.dst, operation.algorithm, training=case.is_backward
    )
    return [timed_pass(case, inputs, forward, onednn.resampling_backward)]
