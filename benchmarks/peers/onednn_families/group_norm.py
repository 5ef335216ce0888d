"""Group normalization in oneDNN."""

from __future__ import annotations

from dnnl_lz import post_ops
from dnnl_lz.bench.families.group_norm import GroupNorm
from dnnl_lz.bench.operation import Case

from .. import onednn
from . import Inputs, bind, timed_pass


def calls(operation: GroupNorm, case: Case, inputs: Inputs) -> list[onednn.Call]:
    def normalization(chain: list[post_ops.Eltwise]) -> onednn.Primitive:
        return onednn.group_norm_forward(
            case.src,
            operation.groups,
            eps=operation.eps,
            training=case.is_backward,
            use_scale=True,
            use_shift=True,
            post_ops=chain,
        )

    forward = normalization(operation.chain)
    if operation.swish and forward.implementation.startswith("ref"):
        # Only the reference code takes post-ops in this layout; a second pass in place is faster.
        call = bind(normalization([]), inputs)
        swish = onednn.eltwise_forward(case.src, "swish", alpha=1.0)
        return [call, swish.bind(src=call["dst"], dst=call["dst"])]
    return [timed_pass(case, inputs, forward, onednn.group_norm_backward)]
