"""Reading a profile that was saved as JSON: every item, or a Chrome trace."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ._data_files import FORMAT_VERSION
from ._operations import Tensor, dimensions

_COMMAND_KINDS = ("kernel", "copy", "fill")
_HOST_KINDS = ("call", "range", "create", "build", "disk hit", "memory hit", "profiler")
_GEOMETRY = ("groups", "group_size")
_HOW_TO_SAVE = "save a run with `dnnl-lz profile -o NAME.records.json`"


class Command(NamedTuple):
    """One record. `variant` and `launches` are None in a file that does not have them."""

    kind: str
    name: str
    variant: str | None
    layer: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    implementation: str
    kernel: str
    geometry: str
    nbytes: int
    launches: int | None
    duration_ns: float


@dataclass(frozen=True)
class Run:
    """What a comparison needs. `host` has the kind, name and duration of spans and calls."""

    devices: list[str]
    duration_ns: float
    peak_memory: int
    is_complete: bool
    commands: list[Command]
    host: list[tuple[str, str, float]]


def load(path: Path) -> Run:
    """Raises ValueError, with the cause, if `path` holds no profile, and OSError."""
    data = _parse(path.read_bytes())
    head = data.get("otherData", data) if isinstance(data, dict) else None
    if not isinstance(head, dict) or not {"software", "format", "peak_memory"} <= head.keys():
        raise ValueError(f"it is JSON, but no profile of dnnl_lz; {_HOW_TO_SAVE}")
    if (version := head["format"]) != FORMAT_VERSION:
        cure = "upgrade dnnl_lz" if isinstance(version, int) else _HOW_TO_SAVE
        raise ValueError(f"it has format {version!r:.40}, not {FORMAT_VERSION}; {cure}")
    try:
        items = list(_items(data) if head is data else _trace_items(data))
        for item in items:
            if item["kind"] not in _COMMAND_KINDS + _HOST_KINDS:
                raise ValueError(f"{item['kind']!r:.40} is no kind of item")
        return Run(
            devices=[_text(device["name"]) for device in head["devices"]],
            duration_ns=_amount(head["duration_ns"]),
            peak_memory=int(max(map(_amount, head["peak_memory"].values()))),
            is_complete=not any(head["dropped"].values()),
            commands=[_command(item) for item in items if item["kind"] in _COMMAND_KINDS],
            host=[
                (item["kind"], _text(item["name"]), _amount(item["duration_ns"]))
                for item in items
                if item["kind"] not in _COMMAND_KINDS
            ],
        )
    except KeyError as error:
        raise ValueError(f"it is damaged: the field {error} is missing") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise ValueError(f"it is damaged: {error}") from None


def _parse(content: bytes) -> Any:
    if not content.strip():
        raise ValueError("it is empty")
    try:
        return json.loads(content)
    except json.JSONDecodeError as error:
        if error.doc.lstrip().startswith("{"):
            raise ValueError(f"it is cut short or damaged at line {error.lineno}") from None
    except (ValueError, RecursionError):
        pass
    raise ValueError(f"it is not JSON; {_HOW_TO_SAVE}")


def _items(data: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield from data["records"]
    yield from data["spans"]
    yield from ({**call, "kind": "call"} for call in data["calls"])


def _trace_items(data: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for event in data["traceEvents"]:
        if event["ph"] == "X":
            named = {"kind": event["cat"], "name": event["name"]}
            yield event["args"] | named | {"duration_ns": 1e3 * _amount(event["dur"])}


def _command(item: dict[str, Any]) -> Command:
    launches = item.get("launches")
    return Command(
        kind=item["kind"],
        name=_text(item["name"]),
        variant=None if launches is None else _text(item.get("variant") or ""),
        layer=_text(item.get("layer") or ""),
        inputs=_tensors(item.get("inputs") or []),
        outputs=_tensors(item.get("outputs") or []),
        implementation=_text(item.get("implementation") or ""),
        kernel=_text(item.get("kernel") or ""),
        geometry=" ".join(f"{name}={_sizes(item[name])}" for name in _GEOMETRY if item.get(name)),
        nbytes=int(_amount(item.get("nbytes") or 0)),
        launches=None if launches is None else max(int(_amount(launches)), 1),
        duration_ns=_amount(item["duration_ns"]),
    )


def _sizes(saved: str | list[int]) -> str:
    return saved if isinstance(saved, str) else dimensions(tuple(map(int, saved)))


def _tensors(saved: str | list[dict[str, Any]]) -> tuple[Tensor, ...]:
    if isinstance(saved, str):
        return tuple(map(Tensor.parse, saved.split()))
    return tuple(
        Tensor(_text(x["name"]), tuple(map(int, x["shape"])), _text(x["dtype"]), _text(x["layout"]))
        for x in saved
    )


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{value!r:.40} stands where a name should")
    return value


def _amount(value: object) -> float:
    if not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise TypeError(f"{value!r:.40} stands where a time or a size should")
    return value
