"""Names, times and sizes as short text."""

from __future__ import annotations

from ._operations import Operation, Tensor, dimensions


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


def geometry(operation: Operation) -> str:
    """Such as ``groups=8x1x1 group_size=64x1x1``; empty for a copy or a fill."""
    if operation.groups is None or operation.group_size is None:
        return ""
    return f"groups={dimensions(operation.groups)} group_size={dimensions(operation.group_size)}"


def method(operation: Operation) -> str:
    """A primitive's implementation with the kernel of this launch, or else the kind of command."""
    if operation.implementation is None:
        return operation.kind
    if operation.implementation.endswith(f":{operation.kernel}"):
        return operation.implementation
    return f"{operation.implementation}/{operation.kernel}"


def problem(operation: Operation) -> str:
    """A primitive's first input, and how its weights, others of its shape and its output differ.

    For other commands it is their geometry or their size.
    """
    if not operation.inputs or not operation.outputs:
        return geometry(operation) or f"{size(operation.nbytes or 0)} moved"
    first = operation.inputs[0]
    shown = [own for own in operation.inputs if own.shape == first.shape or own.name == "weights"]
    others = dict.fromkeys(_difference(first, tensor) for tensor in shown)
    inputs = ", ".join([" ".join(_traits(first)), *filter(None, others)])
    output = _difference(first, operation.outputs[0])
    return f"{inputs} -> {output}" if output else inputs


def _traits(tensor: Tensor) -> tuple[str, str, str]:
    return tensor.dtype, tensor.layout, dimensions(tensor.shape)


def _difference(base: Tensor, tensor: Tensor) -> str:
    pairs = zip(_traits(base), _traits(tensor), strict=True)
    return " ".join(theirs for ours, theirs in pairs if theirs != ours)
