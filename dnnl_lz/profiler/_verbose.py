"""DNNL_LZ_VERBOSE: a line on standard error for each creation and each execution."""

from __future__ import annotations

import contextlib
import json
import sys
import time
import warnings

from .._runtime import notes
from ..ze import _notes
from . import _capture, _text, _tracer
from ._operations import Operation, inputs_of, tensors_of

_TOPICS = {"1": ("create", "exec"), "create": ("create",), "exec": ("exec",)}


def start(setting: str) -> None:
    """Log what `setting`, the variable's value, asks for."""
    topics = _TOPICS.get(setting, ())
    if not topics:
        message = f"DNNL_LZ_VERBOSE must be 0, 1, create or exec; got {setting!r}, which is ignored"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    if "create" in topics:
        _notes.listeners.append(_log_module)
        notes.listeners.append(_log_creation)
    if "exec" in topics:
        _tracer.announce_to(_log_execution)


def _log_module(how: str, name: str, start_ns: int) -> None:
    if how != "memory hit":
        _log("module", _quoted(name), f"from={how.removesuffix(' hit')}", _elapsed(start_ns))


def _log_creation(origin: notes.Origin, start_ns: int) -> None:
    plan = origin.plan
    _log(
        "create",
        _quoted(origin.primitive),
        plan.implementation,
        "" if origin.aligned else "for unaligned memory",
        *inputs_of(origin),
        "->",
        *tensors_of(origin.outputs),
        _field("variant", " ".join(origin.variant)),
        f"launches={len(plan.launches)} scratch={plan.scratch_bytes}",
        _elapsed(start_ns),
        *[f"| passed over {name}: {reason}" for name, reason in plan.passed_over],
    )


def _log_execution(operation: Operation, is_recorded: bool) -> None:
    _log(
        "exec",
        _quoted(operation.name),
        _text.method(operation),
        *operation.inputs,
        "->" if operation.outputs else "",
        *operation.outputs,
        _field("variant", operation.variant),
        _field("layer", operation.layer),
        _text.geometry(operation),
        "" if operation.nbytes is None else f"bytes={operation.nbytes}",
        f"list={'recorded' if is_recorded else 'immediate'}",
    )


def _quoted(name: str) -> str:
    return name if name.isidentifier() else json.dumps(name)


def _field(name: str, value: str | None) -> str:
    return f"{name}={_quoted(value)}" if value else ""


def _elapsed(start_ns: int) -> str:
    return f"ms={(time.monotonic_ns() - start_ns) / 1e6:.3f}"


def _log(*fields: object) -> None:
    if _capture.is_muted() or sys.stderr is None:
        return
    line = " ".join(filter(None, map(str, fields)))
    # A log that cannot be written is no reason for the work to fail.
    with contextlib.suppress(OSError, ValueError):
        sys.stderr.write(f"dnnl_lz {_text.printable(line)}\n")
        sys.stderr.flush()
