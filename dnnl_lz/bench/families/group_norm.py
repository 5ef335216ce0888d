"""Group normalization."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ... import _reference as reference, post_ops, primitives
from ..._kernels.target import Target
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ..operation import Case, Direction, Operation, Tensors, Work, data_bytes
from ..sampling import Expected, Fetch, ends, summed
from ..suites import STABLE_DIFFUSION, Layer, both_ways

# Of PyTorch's axes image, channel, row and column.
_PLANE = (2, 3)


@dataclass(frozen=True)
class GroupNorm(Operation):
    """With scale and shift. The forward pass is inference, and may end in a `swish`."""

    mode: Direction
    swish: bool = False
    groups: int = 32
    eps: float = 1e-5

    backward = primitives.GroupNormBackward

    @property
    def chain(self) -> list[post_ops.Eltwise]:
        """The post-ops."""
        return [post_ops.Eltwise("swish", alpha=1.0)] if self.swish else []

    def parameters(self, case: Case) -> dict[str, MemoryDesc]:
        return dict.fromkeys(("scale", "shift"), MemoryDesc(case.shape[1:2], "f32"))

    def nbytes(self, case: Case) -> int:
        """As in batch normalization, the statistics cost a second read."""
        return (5 if case.is_backward else 3) * data_bytes(case.src)

    def options(self, case: Case) -> dict[str, Any]:
        """What dnnl_lz and oneDNN both take."""
        return {"eps": self.eps, "training": case.is_backward, "use_scale": True, "use_shift": True}

    def forward(self, engine: Engine | Target, case: Case) -> primitives.Primitive:
        return primitives.GroupNormForward(
            engine, case.src, self.groups, post_ops=self.chain, **self.options(case)
        )

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        images, width = ends(case.shape[0]), case.shape[1] // self.groups
        channels = [group * width + i for group in ends(self.groups) for i in range(width)]
        scale, shift = (case.parameter(name)[channels] for name in case.parameters)
        given: Tensors = {"groups": len(channels) // width, "eps": self.eps, "scale": scale}

        def results(chosen: Sequence[int]) -> reference.Estimates:
            src = inputs("src", chosen, channels)
            forward = reference.group_norm_forward(src, shift=shift, **given)
            if not case.is_backward:
                return {"dst": reference.apply_post_ops(forward["dst"], self.chain, {})}
            saved: Tensors = given | {name: forward[name].value for name in ("mean", "variance")}
            diff_dst = inputs("diff_dst", chosen, channels)
            return reference.group_norm_backward(src, diff_dst=diff_dst, **saved)

        yield case.main_output((images, channels), results(images)[case.output].value)
        if not case.is_backward:
            return
        # Every image counts in these, and all at once would fill the host's memory.
        totals = {name: np.zeros((2, len(channels))) for name in ("diff_scale", "diff_shift")}
        for image in range(case.shape[0]):
            part = results([image])
            for name, total in totals.items():
                total += np.broadcast_arrays(*part[name])
        for name, total in totals.items():
            yield summed(name, (channels,), reference.Estimate(*total), "f32")

    def pytorch(self, torch: Any, case: Case) -> Work:
        """On CUDA, PyTorch's kernels copy channels-last tensors, so the compiler gets formulas."""
        functional, aten = torch.nn.functional, torch.ops.aten
        groups, eps, swish = self.groups, self.eps, self.swish
        sizes = (*case.shape[:2], math.prod(case.shape[2:]), groups)

        def parameters(t: Tensors) -> Tensors:
            return {name: t[name].to(t["src"].dtype) for name in ("scale", "shift")}

        def forward(t: Tensors) -> Any:
            dst = functional.group_norm(t["src"], groups, t["scale"], t["shift"], eps)
            return functional.silu(dst, inplace=True) if swish else dst

        def saved(t: Tensors) -> Tensors:
            src, given = _as_kernels_need(t["src"]), parameters(t)
            _, mean, rstd = aten.native_group_norm(src, *given.values(), *sizes, eps)
            return given | {"saved_src": src, "mean": mean, "rstd": rstd}

        def backward(t: Tensors) -> Any:
            tensors = (_as_kernels_need(t["diff_dst"]), t["saved_src"], t["mean"], t["rstd"])
            return tuple(aten.native_group_norm_backward(*tensors, t["scale"], *sizes, [True] * 3))

        last = case.layout == "nhwc"
        if case.is_backward:
            return Work(backward, saved, partial(_compiled_backward, self) if last else None)
        return Work(forward, parameters, partial(_compiled_forward, torch, self) if last else None)

    def onednn(self, dnnl: Any, case: Case) -> Any:
        forward = partial(dnnl.group_norm_forward, case.src, self.groups, **self.options(case))
        fused = forward(post_ops=self.chain)
        if self.swish and fused.implementation.startswith("ref"):
            # Only the reference code takes post-ops in this layout; a second pass is faster.
            return forward(), dnnl.eltwise_forward(case.src, "swish", alpha=1.0)
        return fused


def _as_kernels_need(tensor: Any) -> Any:
    return tensor.contiguous() if tensor.is_cuda else tensor


def _compiled_forward(torch: Any, operation: GroupNorm, t: Tensors) -> Any:
    src = t["src"].float()
    variances, means = torch.var_mean(src, _PLANE, correction=0)
    mean = _group_mean(means, operation.groups)
    variance = _group_mean(variances + (means - mean).square(), operation.groups)
    gain = t["scale"] * torch.rsqrt(variance + operation.eps)
    dst = src * _planes(gain) + _planes(t["shift"] - mean * gain)
    return (torch.nn.functional.silu(dst) if operation.swish else dst).to(t["src"].dtype)


def _compiled_backward(operation: GroupNorm, t: Tensors) -> Any:
    src, diff_dst, scale = t["src"].float(), t["diff_dst"].float(), t["scale"].float()
    width, area = src.shape[1] // operation.groups, src.shape[2] * src.shape[3]
    mean, rstd = (t[name].float().repeat_interleave(width, 1) for name in ("mean", "rstd"))
    diff_shift = diff_dst.sum(_PLANE)
    diff_scale = ((diff_dst * src).sum(_PLANE) - mean * diff_shift) * rstd
    slope = -_group_mean(scale * diff_scale, operation.groups) * rstd.square() / area
    offset = -_group_mean(scale * diff_shift, operation.groups) * rstd / area - slope * mean
    diff_src = diff_dst * _planes(scale * rstd) + src * _planes(slope) + _planes(offset)
    return diff_src.to(t["src"].dtype), diff_scale.sum(0), diff_shift.sum(0)


def _group_mean(values: Any, groups: int) -> Any:
    """For each image and channel, the mean of `values` over the channel's group."""
    grouped = values.unflatten(1, (groups, -1))
    return grouped.mean(2, keepdim=True).expand_as(grouped).flatten(1)


def _planes(values: Any) -> Any:
    return values[:, :, None, None]


LAYERS = {
    (STABLE_DIFFUSION, 1): [
        *both_ways("group-norm", GroupNorm, (96, 320, 64, 64)),
        Layer("group-norm-swish", GroupNorm("forward", swish=True), (96, 320, 64, 64)),
        *both_ways("group-norm", GroupNorm, (384, 1280, 16, 16)),
        Layer("group-norm-forward", GroupNorm("forward"), (4, 128, 512, 512)),
    ]
}
