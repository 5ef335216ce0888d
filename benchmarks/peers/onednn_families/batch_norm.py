"""Batch normalization in oneDNN."""

from __future__ import annotations

from dnnl_lz import post_ops
from dnnl_lz.bench.families.batch_norm import BatchNorm
from dnnl_lz.bench.operation import Case

from .. import onednn
from . import Inputs, timed_pass


def calls(operation: BatchNorm, case: Case, inputs: Inputs) -> list[onednn.Call]:
    src, inference = case.src, operation.mode == "inference"
    forward = onednn.batch_norm_forward(
        src,
        eps=operation.eps,
        training=not inference,
        use_global_stats=inference,
        use_scale=True,
        use_shift=True,
    )
    call = timed_pass(case, inputs, forward, onednn.batch_norm_backward)
    if operation.mode != "add-relu":
        return [call]
    # Nothing fuses these on a CPU; the least work is an addition in place that ends in a ReLU.
    add = onednn.binary(src, src, src, "add", post_ops=[post_ops.Eltwise("relu")])
    return [call, add.bind(src0=call["dst"], src1=inputs["addend"], dst=call["dst"])]
