"""Float64 NumPy answers for a sample of each case's outputs, and the comparison with them.

The sample is the first and last image in the first and last channel, or in all that a result
depends on. It guards a measurement against a wrong kernel; the test suite checks every element.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from .cases import LRN, BatchNorm, Case, Pooling, Reduction, Reorder, Sum

Array = npt.NDArray[np.float64]
# Gives a tensor's values by name, images and channels, in the logical axis order. For a tensor
# of one value a channel, it ignores the images.
Fetch = Callable[[str, Sequence[int], Sequence[int]], Array]

# Inputs are normal around MEAN, so that a forgotten mean shows. Each one's last element is PEAK,
# more than any other, so that a maximum that stops early shows.
MEAN = 0.5
PEAK = 16.0

_TOLERANCE = {"f32": 1e-4, "f16": 2.0**-9, "bf16": 2.0**-6}


class WrongResult(Exception):
    """An output differs from the reference."""


@dataclass(frozen=True)
class Expected:
    """The right `values` of output `name` at `images` and `channels`, and the error allowed."""

    name: str
    images: Sequence[int]
    channels: Sequence[int]
    values: Array
    allowed: Array


def channel_values(name: str, channels: int) -> npt.NDArray[np.float32]:
    """The per-channel input `name`: random, positive, and the same for every library."""
    generator = np.random.default_rng(zlib.crc32(name.encode()))
    return generator.uniform(0.5, 1.5, channels).astype(np.float32)


def allowed_error(values: Array, dtype: str) -> Array:
    """A share of each value's size plus the typical size, which allows for cancellation."""
    allowed: Array = _TOLERANCE[dtype] * (np.abs(values) + np.sqrt(np.mean(values**2)))
    return allowed


def compare(name: str, actual: Array, values: Array, allowed: Array) -> None:
    """Raise WrongResult unless all of `actual` is close enough. NaN is never close."""
    if actual.shape != values.shape:
        raise WrongResult(f"{name} has shape {actual.shape}, not {values.shape}")
    wrong = ~(np.abs(actual - values) <= allowed)
    if wrong.any():
        raise WrongResult(
            f"{name} is wrong in {wrong.sum()} of {wrong.size} checked values, "
            f"such as {actual[wrong][0]:.6g} for {values[wrong][0]:.6g}"
        )


def check(expectations: Sequence[Expected], outputs: Fetch) -> None:
    """Raise WrongResult unless `outputs` meets every expectation."""
    for item in expectations:
        actual = outputs(item.name, item.images, item.channels)
        compare(item.name, actual, item.values, item.allowed)


def expect(case: Case, inputs: Fetch) -> list[Expected]:
    """What `case` must give for `inputs`; the main output comes first."""
    images, channels = _ends(case.shape[0]), _ends(case.shape[1])
    match operation := case.operation:
        case BatchNorm():
            return _expect_batch_norm(case, operation, inputs)
        case Reduction():
            return [_expect_reduction(case, operation, inputs)]
        case LRN():
            channels = range(case.shape[1])
    given = [inputs(name, images, channels) for name in case.tensor_inputs]
    match operation:
        case LRN():
            values = lrn(operation, *given)
        case Pooling():
            values = pool_backward(operation, *given) if given[1:] else pool(operation, *given)
        case Sum() | Reorder():
            values = np.sum(given, axis=0)
    return [_main_output(case, images, channels, values)]


def lrn(operation: LRN, src: Array, diff_dst: Array | None = None) -> Array:
    """The result, or with `diff_dst` the gradient."""
    factor = operation.alpha / operation.size
    omega = operation.k + factor * _window_sum(src**2, operation.size)
    gain: Array = omega**-operation.beta
    if diff_dst is None:
        return src * gain
    shared = _window_sum(diff_dst * src * gain / omega, operation.size)
    return diff_dst * gain - 2 * factor * operation.beta * src * shared


def pool(operation: Pooling, src: Array) -> Array:
    padded = _padded(operation, src)
    taps = [padded[tap] for tap in _taps(operation, src.shape)]
    result: Array = np.max(taps, axis=0) if operation.algorithm == "max" else np.mean(taps, axis=0)
    return result


def pool_backward(operation: Pooling, src: Array, diff_dst: Array) -> Array:
    padded = _padded(operation, src)
    taps = list(_taps(operation, src.shape))
    winners = np.argmax([padded[tap] for tap in taps], axis=0)
    diff_src = np.zeros_like(padded)
    for index, tap in enumerate(taps):
        weight = winners == index if operation.algorithm == "max" else 1 / len(taps)
        diff_src[tap] += weight * diff_dst
    inside = (slice(operation.padding, operation.padding + n) for n in src.shape[2:])
    return diff_src[:, :, *inside]


def _ends(extent: int) -> Sequence[int]:
    return sorted({0, extent - 1})


def _main_output(
    case: Case, images: Sequence[int], channels: Sequence[int], values: Array
) -> Expected:
    name = "diff_src" if case.is_backward else "dst"
    return Expected(name, images, channels, values, allowed_error(values, case.dst_dtype))


def _window_sum(values: Array, size: int) -> Array:
    padding = [(size // 2,) * 2 if axis == 1 else (0, 0) for axis in range(values.ndim)]
    padded = np.pad(values, padding)
    total = np.zeros_like(values)
    for start in range(size):
        total += padded[:, start : start + values.shape[1]]
    return total


def _padded(operation: Pooling, src: Array) -> Array:
    padding = [(0, 0)] * 2 + [(operation.padding,) * 2] * (src.ndim - 2)
    return np.pad(src, padding, constant_values=-np.inf if operation.algorithm == "max" else 0)


def _taps(operation: Pooling, shape: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    """For each position in the window, the elements of the padded input that it reads."""
    stride, outputs = operation.stride, operation.output_shape(shape)[2:]
    for position in np.ndindex(operation.window(shape)):
        axes = zip(position, outputs, strict=True)
        spatial = (slice(start, start + (n - 1) * stride + 1, stride) for start, n in axes)
        yield (slice(None), slice(None), *spatial)


def _expect_reduction(case: Case, operation: Reduction, inputs: Fetch) -> Expected:
    images, channels = (_ends(extent) for extent in case.dst_shape[:2])
    if operation.algorithm == "max":
        # Only the maximum over everything is a case, and it is the planted one.
        return _main_output(case, images, channels, np.full(case.dst_shape, PEAK))
    src = inputs(
        "src",
        range(case.shape[0]) if 0 in operation.axes else images,
        range(case.shape[1]) if 1 in operation.axes else channels,
    )
    if operation.algorithm == "mean":
        values = src.mean(operation.axes, keepdims=True)
    elif operation.algorithm == "sum":
        values = src.sum(operation.axes, keepdims=True)
    else:
        values = np.sqrt((src**2).sum(operation.axes, keepdims=True))
    return _main_output(case, images, channels, values)


def _expect_batch_norm(case: Case, operation: BatchNorm, inputs: Fetch) -> list[Expected]:
    images, channels = _ends(case.shape[0]), _ends(case.shape[1])
    batch, axes = range(case.shape[0]), (0, 2, 3)

    def given(name: str) -> Array:
        return channel_values(name, case.shape[1])[channels].astype(np.float64)[:, None, None]

    def per_channel(name: str, values: Array, size: Array) -> Expected:
        return Expected(name, images, channels, values.ravel(), _TOLERANCE["f32"] * size.ravel())

    if operation.mode == "inference":
        gain = given("scale") / np.sqrt(given("variance") + operation.eps)
        dst = (inputs("src", images, channels) - given("mean")) * gain + given("shift")
        return [_main_output(case, images, channels, dst)]

    src = inputs("src", batch, channels)
    mean, variance = src.mean(axes, keepdims=True), src.var(axes, keepdims=True)
    deviation = np.sqrt(variance + operation.eps)
    if operation.mode != "backward":
        dst = (src[images] - mean) / deviation * given("scale") + given("shift")
        if operation.mode == "add-relu":
            dst = np.maximum(dst + inputs("addend", images, channels), 0)
        return [
            _main_output(case, images, channels, dst),
            per_channel("mean", mean, deviation),
            per_channel("variance", variance, variance),
        ]

    normalized, diff_dst = (src - mean) / deviation, inputs("diff_dst", batch, channels)
    diff_shift = diff_dst.sum(axes, keepdims=True)
    diff_scale = (diff_dst * normalized).sum(axes, keepdims=True)
    correction = (diff_shift + normalized[images] * diff_scale) * len(channels) / src.size
    diff_src = given("scale") / deviation * (diff_dst[images] - correction)
    size = np.abs(diff_dst).sum(axes)
    return [
        _main_output(case, images, channels, diff_src),
        per_channel("diff_scale", diff_scale, size),
        per_channel("diff_shift", diff_shift, size),
    ]
