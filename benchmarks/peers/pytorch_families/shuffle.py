"""Channel shuffle in PyTorch."""

from __future__ import annotations

import torch
import torch.nn.functional as F

from dnnl_lz.bench.families.shuffle import Shuffle
from dnnl_lz.bench.operation import Case

from . import Tensors, Work


def work(operation: Shuffle, case: Case) -> Work:
    name, rows = "diff_dst" if case.is_backward else "src", operation.rows(case)
    place = 3 if case.layout == "nhwc" else 1

    def transpose(t: Tensors) -> torch.Tensor:
        """One strided copy that keeps the layout."""
        matrix = t[name].movedim(1, place).unflatten(place, (rows, -1))
        return matrix.transpose(place, place + 1).flatten(place, place + 1).movedim(place, 1)

    def shuffle(t: Tensors) -> torch.Tensor:
        return transpose(t) if t[name].is_cuda else F.channel_shuffle(t[name], rows)

    return Work(shuffle, for_compiler=transpose)
