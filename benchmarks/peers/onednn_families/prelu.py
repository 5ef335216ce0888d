"""PReLU in oneDNN."""

from __future__ import annotations

from dnnl_lz.bench.families.prelu import PReLU
from dnnl_lz.bench.operation import Case

from .. import onednn
from . import Inputs, timed_pass


def calls(operation: PReLU, case: Case, inputs: Inputs) -> list[onednn.Call]:
    # The fast kernels want the weights in src's layout.
    weights = case.describe(case.along(1).shape)
    forward = onednn.prelu_forward(case.src, weights, training=case.is_backward)
    return [timed_pass(case, inputs, forward, onednn.prelu_backward)]
