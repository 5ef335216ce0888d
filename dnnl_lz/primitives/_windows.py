"""The window options of pooling, checked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._base import checks
from .._planning.pooling.window import MAX_EXTENT, Window


def parse_windows(
    extents: Sequence[int], kernel: Any, strides: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> list[Window]:
    """One Window per spatial extent. Without a `kernel`, each is the whole axis."""
    count = len(extents)
    pads = _parse_padding(padding, count)
    dilations = _per_axis("dilation", dilation, count)
    if kernel is None:
        if strides is not None or any(map(any, pads)) or max(dilations) > 1:
            raise ValueError("global pooling (kernel=None) takes no strides, padding or dilation")
        return [Window(extent, extent) for extent in extents]
    kernels = _per_axis("kernel", kernel, count)
    steps = kernels if strides is None else _per_axis("strides", strides, count)
    per_axis = zip(extents, kernels, steps, dilations, pads, strict=True)
    windows = [
        Window(extent, size, step, spacing, before, after, ceil_mode)
        for extent, size, step, spacing, (before, after) in per_axis
    ]
    for axis, window in enumerate(windows, start=2):
        _check_window(window, axis)
    return windows


def _check_window(window: Window, axis: int) -> None:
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
    if window.image and not window.pooled:
        raise ValueError(
            f"kernel spans {window.span} on axis {axis}, but src has only {padded} there with "
            "its padding"
        )


def _per_axis(name: str, value: Any, count: int) -> tuple[int, ...]:
    if not checks.is_sequence(value):
        return (checks.integer(name, value, 1, MAX_EXTENT),) * count
    values = checks.integers(name, value, 1, MAX_EXTENT)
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
