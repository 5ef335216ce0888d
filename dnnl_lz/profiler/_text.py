"""Names, times and sizes as short text."""

from __future__ import annotations

from collections.abc import Sequence

from ._operations import Operation, Tensor, dimensions

_FACTORS = ("weights", "weights_iter", "key")


def printable(text: str) -> str:
    """`text` on one line, with escapes for whatever a terminal or an encoder could not show."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def duration(nanoseconds: float) -> str:
    for unit, size in (("s", 1e9), ("ms", 1e6)):
        if nanoseconds >= size:
            return f"{nanoseconds / size:.2f} {unit}"
    return f"{nanoseconds / 1e3:.1f} us"


def size(nbytes: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if nbytes >> shift:
            return f"{nbytes / (1 << shift):.1f} {unit}"
    return f"{nbytes} B"


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def change(factor: float) -> str:
    """A new figure over an old one, as in ``+12%`` or ``3.1x``."""
    return f"{factor:.1f}x" if factor >= 2 else f"{factor - 1:+.0%}"


def figure(value: float | None) -> str:
    """With three digits, and no exponent in the range of devices' rates."""
    return "" if value is None else f"{value:.0f}" if value >= 1000 else f"{value:.3g}"


def title(operation: Operation) -> str:
    """Its name, and a primitive's variant."""
    return f"{operation.name} {operation.variant}" if operation.variant else operation.name


def some(names: Sequence[str]) -> str:
    """The first name, and how many others there are."""
    return f"{names[0]} and {len(names) - 1} more" if len(names) > 1 else "".join(names)


def geometry(operation: Operation) -> str:
    """Such as ``groups=8x1x1 group_size=64x1x1``; empty for a copy or a fill."""
    if operation.groups is None or operation.group_size is None:
        return ""
    return f"groups={dimensions(operation.groups)} group_size={dimensions(operation.group_size)}"


def method(operation: Operation) -> str:
    """A primitive's implementation with the kernel of this launch, or else the kind of command."""
    if operation.implementation is None:
        return operation.kind
    if operation.kernel is None or operation.implementation.endswith(f":{operation.kernel}"):
        return operation.implementation
    return f"{operation.implementation}/{operation.kernel}"


def problem(operation: Operation) -> str:
    """A primitive's first input, and how its weights, others of its shape and its output differ.

    For other commands it is their geometry or their size.
    """
    if not operation.inputs or not operation.outputs:
        # A copy's bytes count twice, as they are read and written.
        nbytes = (operation.nbytes or 0) // (2 if operation.kind == "copy" else 1)
        return geometry(operation) or (size(nbytes) if nbytes else "")
    first = operation.inputs[0]
    shown = [own for own in operation.inputs if own.shape == first.shape or own.name in _FACTORS]
    others = dict.fromkeys(_difference(first, tensor) for tensor in shown)
    inputs = ", ".join([" ".join(_traits(first)), *filter(None, others)])
    output = _difference(first, operation.outputs[0])
    return f"{inputs} -> {output}" if output else inputs


def _traits(tensor: Tensor) -> tuple[str, str, str]:
    return tensor.dtype, tensor.layout, dimensions(tensor.shape)


def _difference(base: Tensor, tensor: Tensor) -> str:
    pairs = zip(_traits(base), _traits(tensor), strict=True)
    return " ".join(theirs for ours, theirs in pairs if theirs != ours)
