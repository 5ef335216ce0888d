"""Activation functions in PyTorch."""

from __future__ import annotations

import torch.nn.functional as F

from dnnl_lz.bench.families.eltwise import Eltwise
from dnnl_lz.bench.operation import Case

from . import Function, Work, aten

_FORWARD: dict[str, Function] = {
    "relu": lambda t: F.relu(t["src"]),
    "swish": lambda t: F.silu(t["src"]),
    "gelu_erf": lambda t: F.gelu(t["src"]),
    "gelu_tanh": lambda t: F.gelu(t["src"], approximate="tanh"),
}
_BACKWARD: dict[str, Function] = {
    "relu": lambda t: aten.threshold_backward(t["diff_dst"], t["src"], 0),
    "swish": lambda t: aten.silu_backward(t["diff_dst"], t["src"]),
    "gelu_erf": lambda t: aten.gelu_backward(t["diff_dst"], t["src"]),
    "gelu_tanh": lambda t: aten.gelu_backward(t["diff_dst"], t["src"], approximate="tanh"),
}


def work(operation: Eltwise, case: Case) -> Work:
    return Work((_BACKWARD if case.is_backward else _FORWARD)[operation.algorithm])
