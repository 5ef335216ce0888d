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
    "clip_v2": functional.hardtanh,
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
    """The function, and its gradient if `inputs` has a diff_dst."""
    name, src = algorithm.removesuffix("_use_dst_for_bwd"), _tensor(inputs["src"])
    dst = _ELTWISE.get(name, lambda x, a, b: getattr(torch, name)(x))(src, alpha, beta)
    return _with_gradients(dst, inputs, src=src) if "diff_dst" in inputs else _arrays(dst=dst)


def binary(inputs, algorithm):
    first, second = _tensor(inputs["src0"]), _tensor(inputs["src1"])
    if algorithm == "select":
        return _arrays(dst=torch.where(_tensor(inputs["src2"]).bool(), first, second))
    name = {"max": "maximum", "min": "minimum"}.get(algorithm, algorithm)
    return _arrays(dst=getattr(torch, name)(first, second))


def prelu(inputs):
    """PyTorch's weights are per channel, so each element gets a channel of its own."""
    src, weights = _tensor(inputs["src"]), _tensor(inputs["weights"])
    dst = functional.prelu(src.reshape(1, -1), weights.expand_as(src).flatten())
    return _with_gradients(dst.view_as(src), inputs, src=src, weights=weights)


def softmax(inputs, *, axis, log):
    src = _tensor(inputs["src"])
    return _with_gradients(src.log_softmax(axis) if log else src.softmax(axis), inputs, src=src)


def _affine_leaves(inputs):
    return {name: _tensor(inputs[name]) for name in ("src", "scale", "shift") if name in inputs}


def layer_norm(inputs, *, eps, rms):
    leaves = _affine_leaves(inputs)
    src, norm = leaves["src"], functional.rms_norm if rms else functional.layer_norm
    dst = norm(src, src.shape[-1:], leaves.get("scale"), eps=eps) + leaves.get("shift", 0)
    return _with_gradients(dst, inputs, **leaves)


def group_norm(inputs, *, eps, groups):
    leaves = _affine_leaves(inputs)
    ones = torch.ones(leaves["src"].shape[1], dtype=torch.float64)
    affine = leaves.get("scale", ones), leaves.get("shift", 0 * ones)
    return _with_gradients(torch.group_norm(leaves["src"], groups, *affine, eps), inputs, **leaves)


def concat(inputs, axis):
    return _arrays(dst=torch.cat([_tensor(src) for src in inputs["srcs"]], axis))


def shuffle(inputs, *, group_size, axis):
    src = _tensor(inputs["src"])
    channels = src.movedim(axis, 0)[None, ..., None]
    dst = functional.channel_shuffle(channels, src.shape[axis] // group_size)
    return _with_gradients(dst[0, ..., 0].movedim(0, axis), inputs, src=src)


def resampling(inputs, algorithm, *, size, coordinates):
    src = _tensor(inputs["src"])
    if algorithm == "nearest":
        options = {"mode": "nearest" if coordinates == "asymmetric" else "nearest-exact"}
    else:
        mode = ("linear", "bilinear", "trilinear")[src.ndim - 3]
        options = {"mode": mode, "align_corners": coordinates == "align_corners"}
    return _with_gradients(functional.interpolate(src, size, **options), inputs, src=src)
