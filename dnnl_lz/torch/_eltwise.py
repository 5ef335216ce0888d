"""Activation functions on tensors, also in place."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as pytorch

from ..primitives import EltwiseBackward, EltwiseForward
from . import _context, _obstacles, _runtime, _tensors
from ._autograd import Gradients, Kernel, Operation, Saved, differentiate, eager_function, replayed
from ._cache import cached
from ._obstacles import is_number
from ._runtime import Passes
from ._tensors import arranged_like

# oneDNN's algorithm, alpha and beta; or else why no kernel gives PyTorch's results.
Formula = tuple[str, float, float] | str

# A layer keeps for its gradient what PyTorch's keeps, as the model may overwrite the other tensor.
_KEEPS_DST = "_use_dst_for_bwd"
RELU = ("relu" + _KEEPS_DST, 0.0, 0.0)
RELU6 = ("clip_v2", 0.0, 6.0)
SILU = ("swish", 1.0, 0.0)
MISH = ("mish", 0.0, 0.0)
SIGMOID = ("logistic" + _KEEPS_DST, 0.0, 0.0)
TANH = ("tanh" + _KEEPS_DST, 0.0, 0.0)
LOGSIGMOID = ("soft_relu", -1.0, 0.0)
HARDSIGMOID = ("hardsigmoid", 1 / 6, 0.5)
HARDSWISH = ("hardswish", 1 / 6, 0.5)

_SMALLEST = 1e-30
# From here on, float32 cannot tell softplus from the straight line that PyTorch switches to.
_LINEAR_THRESHOLD = 17
_SOFTPLUS_WIDENS = _tensors.gpu_autocast_widens("softplus")


def _is_nonzero(value: Any) -> bool:
    return is_number(value) and abs(value) >= _SMALLEST


def _with_alpha(algorithm: str, name: str, alpha: Any, inplace: Any) -> Formula:
    if not _is_nonzero(alpha):
        return f"{name} is 0 or out of range"
    if inplace and alpha < 0:
        return f"{name} is negative, in place"
    return algorithm + _KEEPS_DST if inplace else algorithm, float(alpha), 0.0


def leaky_relu(negative_slope: Any, inplace: Any) -> Formula:
    """With a slope of 0, PyTorch makes NaN of -inf and the kernel does not."""
    return _with_alpha("relu", "negative_slope", negative_slope, inplace)


def elu(alpha: Any, inplace: Any) -> Formula:
    """In place, the sign of the result must tell that of the input."""
    return _with_alpha("elu", "alpha", alpha, inplace)


def hardtanh(low: Any, high: Any) -> Formula:
    """Either bound may be infinite."""
    for bound in (low, high):
        if not (is_number(bound) or (isinstance(bound, float) and abs(bound) == math.inf)):
            return "a bound is out of range"
    return ("clip_v2", float(low), float(high)) if low <= high else "the bounds are out of order"


def gelu(approximate: Any) -> Formula:
    """Both of PyTorch's forms."""
    if approximate not in ("none", "tanh"):
        return "approximate is neither 'none' nor 'tanh'"
    return "gelu_erf" if approximate == "none" else "gelu_tanh", 0.0, 0.0


def softplus(beta: Any, threshold: Any) -> Formula:
    """The kernel has no threshold, as it cannot overflow."""
    if not is_number(threshold, _LINEAR_THRESHOLD, math.inf):
        return f"threshold is below {_LINEAR_THRESHOLD}"
    return ("soft_relu", float(beta), 0.0) if _is_nonzero(beta) else "beta is 0 or out of range"


_aten = torch.ops.aten
# Each algorithm in PyTorch's operators, as a function of (src, alpha, beta).
FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "relu": lambda src, alpha, _: pytorch.leaky_relu(src, alpha),
    "elu": lambda src, alpha, _: pytorch.elu(src, alpha),
    "clip_v2": pytorch.hardtanh,
    "gelu_erf": lambda src, *_: pytorch.gelu(src),
    "gelu_tanh": lambda src, *_: pytorch.gelu(src, approximate="tanh"),
    "swish": lambda src, alpha, _: pytorch.silu(alpha * src) / alpha,
    "mish": lambda src, *_: pytorch.mish(src),
    "soft_relu": lambda src, alpha, _: pytorch.softplus(src, alpha),
    "hardsigmoid": lambda src, *_: pytorch.hardsigmoid(src),
    "hardswish": lambda src, *_: pytorch.hardswish(src),
}
# The gradients of those that keep dst, as a function of (diff_dst, dst, alpha).
_GRADIENTS: dict[str, Callable[..., Tensor]] = {
    "relu": lambda diff, dst, alpha: (
        _aten.leaky_relu_backward(diff, dst, alpha, True)
        if alpha
        else _aten.threshold_backward(diff, dst, 0)
    ),
    "elu": lambda diff, dst, alpha: _aten.elu_backward(diff, alpha, 1, 1, True, dst),
    "logistic": lambda diff, dst, _: _aten.sigmoid_backward(diff, dst),
    "tanh": lambda diff, dst, _: _aten.tanh_backward(diff, dst),
}


@cached
def _passes(device: torch.device, size: int, dtype: torch.dtype, *formula: Any) -> Passes:
    """Tensors that lie alike and have no gaps are vectors, whatever their shape and layout."""
    algorithm, alpha, beta = formula
    site, desc = _runtime.site_of(device), _runtime.describe((size,), dtype)
    forward = EltwiseForward(site.engine, desc, algorithm, alpha=alpha, beta=beta)
    return Passes(site, forward, EltwiseBackward)


def _write(src: Tensor, dst: Tensor, *formula: Any) -> Tensor:
    step = _passes(src.device, src.numel(), src.dtype, *formula).forward
    step.site.run(step.primitive, [arranged_like(src, dst), dst])
    return dst


def _fake(kept: Tensor, *_: Any) -> list[Tensor]:
    return [torch.empty_like(kept)]


class Eltwise(Operation, name="eltwise"):
    """The result's axes lie in the order of the input's."""

    fake_forward = fake_backward = staticmethod(_fake)

    @staticmethod
    def forward(src: Tensor, algorithm: str, alpha: float, beta: float) -> list[Tensor]:
        return [_write(src, torch.empty_like(src), algorithm, alpha, beta)]

    @staticmethod
    def backward(
        kept: Tensor, diff_dst: Tensor, algorithm: str, alpha: float, beta: float
    ) -> list[Tensor]:
        step = _passes(diff_dst.device, diff_dst.numel(), diff_dst.dtype, algorithm, alpha, beta)
        diff_src = torch.empty_like(kept)
        kept, diff_dst = arranged_like(kept, diff_src), arranged_like(diff_dst, diff_src)
        step.backward(src=kept, dst=kept, diff_dst=diff_dst, diff_src=diff_src)
        return [diff_src]

    @staticmethod
    def save(ctx: Any, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> None:
        ctx.formula = inputs[1:4]
        ctx.save_for_backward(outputs[0] if inputs[1].endswith(_KEEPS_DST) else inputs[0])

    @staticmethod
    def gradients(ctx: Any, saved: Saved, gradient: Tensor, backward: Kernel) -> Gradients:
        return backward(*saved, gradient, *ctx.formula)

    @staticmethod
    def gradients_by_pytorch(ctx: Any, saved: Saved, gradient: Tensor) -> Gradients:
        algorithm, alpha, beta = ctx.formula
        if algorithm.endswith(_KEEPS_DST):
            return [_GRADIENTS[algorithm.removesuffix(_KEEPS_DST)](gradient, *saved, alpha)]
        return differentiate(lambda src: FUNCTIONS[algorithm](src, alpha, beta), saved, gradient)


def _overwrite(ctx: Any, *inputs: Any) -> Tensor:
    """Eltwise.forward, into one more input."""
    dst = _write(inputs[0], inputs[-1], *inputs[1:-1])
    ctx.mark_dirty(dst)
    Eltwise.set_up(ctx, inputs, [dst])
    return dst


_overwrite_with_gradient = eager_function("EltwiseInPlace", _overwrite, Eltwise.eager_backward)


def _in_place_obstacle(tensor: Tensor, differentiable: bool) -> str | None:
    """Where PyTorch may refuse, it must do so before anything is overwritten."""
    if differentiable and (tensor.is_leaf or tensor._is_view()):
        return "it works in place on a leaf or a view that needs a gradient"
    if tensor.is_inference() and not torch.is_inference_mode_enabled():
        return "it works in place on an inference tensor"
    if not (tensor.is_contiguous() or tensor.movedim(1 % tensor.ndim, -1).is_contiguous()):
        return "it works in place on a tensor with gaps or in an unusual order"
    return None


def _activate_in_place(tensor: Tensor, *formula: Any) -> Tensor | str:
    differentiable = _tensors.needs_gradient(tensor)
    keeps_src = differentiable and not formula[0].endswith(_KEEPS_DST)
    if not _context.is_compiling() and (reason := _in_place_obstacle(tensor, differentiable)):
        return reason
    if _context.needs_dispatcher():
        # The compiler removes these copies.
        src = tensor.clone() if keeps_src else tensor
        return tensor.copy_(Eltwise.run(differentiable, src, *formula)[0])
    if differentiable:
        _overwrite_with_gradient(tensor.clone() if keeps_src else tensor, *formula, tensor)
    else:
        torch.autograd.graph.increment_version(_write(tensor, tensor, *formula))
    return tensor


@replayed
def activate(src: Any, formula: Formula, inplace: Any = False) -> Tensor | str:
    """The result, or why PyTorch must compute it."""
    if isinstance(formula, str):
        return formula
    if reason := _obstacles.obstacle(src):
        return reason
    if inplace:
        return _activate_in_place(src, *formula)
    return Eltwise.run(_tensors.needs_gradient(src), src, *formula)[0]


def activate_softplus(src: Any, formula: Formula) -> Tensor | str:
    """The same for softplus, the one activation whose type autocast changes."""
    if _SOFTPLUS_WIDENS and _obstacles.obstacle(src) is None and _tensors.in_gpu_autocast(src):
        src = src.float()
    return activate(src, formula)
