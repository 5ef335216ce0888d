"""Problems solved by PyTorch in float64, with gradients from autograd."""

import numpy as np
import torch
from torch.nn import functional


def _tensor(array):
    return torch.tensor(np.asarray(array, np.float64), requires_grad=True)


def _arrays(**tensors):
    return {name: tensor.detach().numpy() for name, tensor in tensors.items()}


def _with_gradients(dst, inputs, **leaves):
    dst.backward(_tensor(inputs["diff_dst"]))
    return _arrays(dst=dst, **{f"diff_{name}": leaf.grad for name, leaf in leaves.items()})


def lrn(inputs, *, local_size, alpha, beta, k):
    src = _tensor(inputs["src"])
    dst = functional.local_response_norm(src, local_size, alpha, beta, k)
    return _with_gradients(dst, inputs, src=src)


def batch_norm(inputs, *, eps, use_global_stats, relu):
    leaves = {n: _tensor(inputs[n]) for n in ("src", "scale", "shift", "addend") if n in inputs}
    given = [
        _tensor(inputs[n]).detach() if use_global_stats else None for n in ("mean", "variance")
    ]
    # Unlike functional.batch_norm, this accepts one value per channel.
    dst, _, _ = torch.native_batch_norm(
        leaves["src"],
        leaves.get("scale"),
        leaves.get("shift"),
        *given,
        not use_global_stats,
        0.0,
        eps,
    )
    dst = dst + leaves.get("addend", 0)
    return _with_gradients(dst.relu() if relu else dst, inputs, **leaves)


def pooling(inputs, algorithm, *, kernel, strides, padding, dilation, ceil_mode):
    src = _tensor(inputs["src"])
    window = (kernel, strides, padding)
    if algorithm == "max":
        dst = getattr(functional, f"max_pool{src.ndim - 2}d")(src, *window, dilation, ceil_mode)
    else:
        average = getattr(functional, f"avg_pool{src.ndim - 2}d")
        dst = average(src, *window, ceil_mode, algorithm == "avg_include_padding")
    return _with_gradients(dst, inputs, src=src)


def reduction(inputs, algorithm, *, axes, p=2.0):
    src = _tensor(inputs["src"])
    if algorithm.startswith("norm"):
        norm = torch.linalg.vector_norm(src, p, axes, keepdim=True)
        return _arrays(dst=norm**p if "power_p" in algorithm else norm)
    name = {"max": "amax", "min": "amin", "mul": "prod"}.get(algorithm, algorithm)
    for axis in axes:
        src = getattr(torch, name)(src, axis, keepdim=True)
    return _arrays(dst=src)


def weighted_sum(inputs, scales):
    total = torch.zeros(())
    for i, src in enumerate(inputs["srcs"]):
        total = torch.add(total, _tensor(src), alpha=scales[i] if scales else 1)
    return _arrays(dst=total)


def convert(array, dtype):
    return torch.from_numpy(array).to(getattr(torch, dtype.name)).float().numpy()


_ELTWISE = {
    "relu": lambda x, a, b: functional.leaky_relu(x, a) if a else x.relu(),
    "linear": lambda x, a, b: a * x + b,
    "clip": torch.clamp,
    "clip_v2": torch.clamp,
    "hardsigmoid": lambda x, a, b: functional.hardsigmoid(6 * (a * x + b) - 3),
    "hardswish": lambda x, a, b: x * functional.hardsigmoid(6 * (a * x + b) - 3),
    "pow": lambda x, a, b: a * x.pow(b),
    "elu": lambda x, a, b: functional.elu(x, a),
    "logistic": lambda x, a, b: x.sigmoid(),
    "swish": lambda x, a, b: functional.silu(a * x) / a,
    "soft_relu": lambda x, a, b: functional.softplus(x, a, threshold=40),
    "mish": lambda x, a, b: functional.mish(x),
    "gelu_tanh": lambda x, a, b: functional.gelu(x, approximate="tanh"),
    "gelu_erf": lambda x, a, b: functional.gelu(x),
}


def eltwise(inputs, algorithm, alpha, beta):
    function = _ELTWISE.get(algorithm, lambda x, a, b: getattr(torch, algorithm)(x))
    return _arrays(dst=function(_tensor(inputs["src"]), alpha, beta))
