"""The window options of pooling and of convolutions, checked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._base import checks
from .._planning.pooling.window import MAX_EXTENT, Window


def parse_windows(
    extents: Sequence[int], kernel: Any, strides: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> list[Window]:
    """One Window per spatial extent. Without a `kernel`, each is the whole axis."""
    count = len(extents)
    if kernel is None:
        pads, dilations = _parse_padding(padding, count), _per_axis("dilation", dilation, count)
        if strides is not None or any(map(any, pads)) or max(dilations) > 1:
            raise ValueError("global pooling (kernel=None) takes no strides, padding or dilation")
        return [Window(extent, extent) for extent in extents]
    kernels = _per_axis("kernel", kernel, count)
    steps = kernels if strides is None else strides
    windows = [
        replace(window, ceil_mode=ceil_mode)
        for window in _with_options(extents, kernels, steps, padding, dilation)
    ]
    for axis, window in enumerate(windows, start=2):
        _check_window(window, axis)
    return windows


def convolution_windows(
    extents: Sequence[int], kernel: Sequence[int], strides: Any, padding: Any, dilation: Any
) -> list[Window]:
    """One Window per spatial extent. Unlike pooling's, none may overhang the padding."""
    windows = _with_options(extents, kernel, strides, padding, dilation)
    for axis, window in enumerate(windows, start=2):
        _check_window(window, axis)
        padded = window.image + window.before + window.after
        if padded < window.span:
            raise _too_short(window, axis, padded)
    return windows


def deconvolution_windows(
    extents: Sequence[int],
    kernel: Sequence[int],
    strides: Any,
    padding: Any,
    dilation: Any,
    output_padding: Any,
) -> list[Window]:
    """The windows over dst, of which there are as many as src has `extents`."""
    windows = []
    given = _with_options(extents, kernel, strides, padding, dilation)
    added = _per_axis("output_padding", output_padding, len(extents), low=0)
    for axis, (window, more) in enumerate(zip(given, added, strict=True), start=2):
        _check_limits(window, axis)
        if more >= max(window.stride, window.dilation):
            raise ValueError(
                f"output_padding on axis {axis} must be less than the stride or the dilation, "
                f"{window.stride} and {window.dilation}; got {more}"
            )
        if not window.image:
            raise ValueError(f"axis {axis} of src must not be empty")
        whole = (window.image - 1) * window.stride + window.span + more
        image = whole - window.before - window.after
        if image < 1:
            raise ValueError(
                f"padding of {window.before} and {window.after} on axis {axis} leaves nothing of "
                f"dst, which has {whole} there without it"
            )
        if max(whole, image) > MAX_EXTENT:
            raise ValueError(
                f"axis {axis} of dst with its padding must be at most {MAX_EXTENT} long; "
                f"got {max(whole, image)}"
            )
        windows.append(replace(window, image=image, after=window.after - more))
    return windows


def _with_options(
    extents: Sequence[int], kernel: Sequence[int], strides: Any, padding: Any, dilation: Any
) -> list[Window]:
    count = len(extents)
    steps, dilations = _per_axis("strides", strides, count), _per_axis("dilation", dilation, count)
    per_axis = zip(extents, kernel, steps, dilations, _parse_padding(padding, count), strict=True)
    return [
        Window(extent, size, step, spacing, *pads) for extent, size, step, spacing, pads in per_axis
    ]


def _check_window(window: Window, axis: int) -> None:
    _check_limits(window, axis)
    if window.image and not window.pooled:
        raise _too_short(window, axis, window.image + window.before + window.after)


def _too_short(window: Window, axis: int, padded: int) -> ValueError:
    return ValueError(
        f"kernel spans {window.span} on axis {axis}, but src has only {padded} there with "
        "its padding"
    )


def _check_limits(window: Window, axis: int) -> None:
    padded = window.image + window.before + window.after
    if window.after < -window.stride:
        raise ValueError(
            f"padding after axis {axis} must be at least minus the stride, {-window.stride}; "
            f"got {window.after}"
        )
    if max(padded, window.image, window.span) > MAX_EXTENT:
        raise ValueError(
            f"axis {axis} of src with its padding, and the dilated kernel, must be at most "
            f"{MAX_EXTENT} long; got {padded} and {window.span}"
        )


def _per_axis(name: str, value: Any, count: int, low: int = 1) -> tuple[int, ...]:
    if not checks.is_sequence(value):
        return (checks.integer(name, value, low, MAX_EXTENT),) * count
    values = checks.integers(name, value, low, MAX_EXTENT)
    if len(values) != count:
        raise ValueError(
            f"{name} must be one integer, or one per spatial axis: {count}; "
            f"got {checks.shown(values)}"
        )
    return values


def _parse_padding(padding: Any, count: int) -> list[tuple[int, int]]:
    items = tuple(padding) if checks.is_sequence(padding) else (padding,) * count
    if count == 1 and len(items) == 2 and not any(map(checks.is_sequence, items)):
        items = (items,)
    pairs = [tuple(item) if checks.is_sequence(item) else (item, item) for item in items]
    if len(pairs) != count or any(len(pair) != 2 for pair in pairs):
        raise ValueError(
            "padding must be one integer, or an integer or a (before, after) pair per spatial "
            f"axis: {count}; got {checks.shown(padding)}"
        )
    return [
        (
            checks.integer("padding", before, 0, MAX_EXTENT),
            checks.integer("padding", after, -MAX_EXTENT, MAX_EXTENT),
        )
        for before, after in pairs
    ]
