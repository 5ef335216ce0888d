"""Layer and RMS normalization in oneDNN."""

from __future__ import annotations

from dnnl_lz.bench.families.layer_norm import LayerNorm
from dnnl_lz.bench.operation import Case

from .. import onednn
from . import Inputs, timed_pass


def calls(operation: LayerNorm, case: Case, inputs: Inputs) -> list[onednn.Call]:
    forward = onednn.layer_norm_forward(
        case.src,
        eps=operation.eps,
        rms=operation.rms,
        training=case.is_backward,
        use_scale=True,
        use_shift=not operation.rms,
        scale_shift_dtype=case.dtype,
    )
    return [timed_pass(case, inputs, forward, onednn.layer_norm_backward)]
