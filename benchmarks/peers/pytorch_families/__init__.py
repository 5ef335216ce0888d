"""The benchmark's operations in PyTorch: a module for each of dnnl_lz.bench.families.

Each has ``work(operation, case)``, which gives the fastest way that we know to write the case.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass

import torch

from dnnl_lz.bench.operation import Case

Tensors = dict[str, torch.Tensor]
# From named inputs to the outputs, the main one first. A compiler drops what is not returned.
Function = Callable[[Tensors], torch.Tensor | tuple[torch.Tensor, ...]]

aten = torch.ops.aten


@dataclass(frozen=True)
class Work:
    """`function` is timed; torch.compile gets `for_compiler` instead, if there is one.

    `prepare` is not timed, and adds inputs, such as what a forward pass saves. With `autograd`,
    `function` is a forward pass with gradients on, and a backward case times its gradient.
    """

    function: Function
    prepare: Callable[[Tensors], Tensors] = lambda inputs: {}
    for_compiler: Function | None = None
    autograd: bool = False


def work_for(case: Case) -> Work:
    module = importlib.import_module(f".{case.operation.family}", __name__)
    work: Work = module.work(case.operation, case)
    return work
