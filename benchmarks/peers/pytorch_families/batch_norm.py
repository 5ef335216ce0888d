"""Batch normalization in PyTorch."""

from __future__ import annotations

import torch
import torch.nn.functional as F

from dnnl_lz.bench.families.batch_norm import BatchNorm
from dnnl_lz.bench.operation import Case

from . import Tensors, Work


def work(operation: BatchNorm, case: Case) -> Work:
    training, add_relu = operation.mode != "inference", operation.mode == "add-relu"
    eps = operation.eps

    def normalize(t: Tensors) -> torch.Tensor:
        mean, variance = (None, None) if training else (t["mean"], t["variance"])
        dst = F.batch_norm(t["src"], mean, variance, t["scale"], t["shift"], training, eps=eps)
        return dst.add_(t["addend"]).relu_() if add_relu else dst

    return Work(normalize, autograd=training)
