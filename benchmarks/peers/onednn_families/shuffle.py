"""Channel shuffle in oneDNN."""

from __future__ import annotations

from dnnl_lz.bench.families.shuffle import Shuffle
from dnnl_lz.bench.operation import Case

from .. import onednn
from . import Inputs, timed_pass


def calls(operation: Shuffle, case: Case, inputs: Inputs) -> list[onednn.Call]:
    forward = onednn.shuffle_forward(
        case.src, case.shape[1] // operation.groups, training=case.is_backward
    )
    return [timed_pass(case, inputs, forward, onednn.shuffle_backward)]
