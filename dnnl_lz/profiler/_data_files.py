"""A profile's items as JSON and as CSV. Times count from the start of the profile."""

from __future__ import annotations

import csv
import json
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from .._base.version import __version__
from . import _text
from ._findings import findings
from ._operations import dimensions
from ._records import Record
from ._snapshot import Snapshot
from ._totals import peaks

Fields = dict[str, Any]

FORMAT_VERSION = 1

_COLUMNS = """kind name start_ns duration_ns thread submit_ns queue device implementation kernel
    inputs outputs groups group_size nbytes gb_per_s roofline_share result total variant layer
    launches flops tflop_per_s""".split()  # noqa: SIM905
_NAMES = ("name", "variant", "layer", "device")
# Spreadsheets run a cell that starts with one of these as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@")


def overview(snapshot: Snapshot) -> Fields:
    """What holds for the whole profile."""
    return {
        "software": f"dnnl_lz {__version__}",
        "format": FORMAT_VERSION,
        "duration_ns": snapshot.duration_ns,
        "devices": [
            {
                "name": device.name,
                "copy_gb_per_s": bandwidth,
                "peak_tflop_per_s": peaks(snapshot, device),
            }
            for device, bandwidth in snapshot.bandwidths.items()
        ],
        "findings": [finding._asdict() for finding in findings(snapshot)],
        "peak_memory": snapshot.peak_memory._asdict(),
        "dropped": snapshot.dropped._asdict(),
    }


def flat_fields(record: Record) -> Fields:
    """What describes a record, as numbers and plain text; those that it lacks are left out."""
    fields = {
        "variant": record.variant or None,
        "layer": record.layer,
        "implementation": record.implementation,
        "kernel": record.kernel,
        "inputs": " ".join(map(str, record.inputs)) or None,
        "outputs": " ".join(map(str, record.outputs)) or None,
        "groups": record.groups and dimensions(record.groups),
        "group_size": record.group_size and dimensions(record.group_size),
        "launches": record.launches if record.implementation else None,
        "flops": record.flops,
        "tflop_per_s": _rounded(record.tflop_per_s),
        "nbytes": record.nbytes,
        "gb_per_s": _rounded(record.gb_per_s),
        "roofline_share": _rounded(record.roofline_share),
    }
    return {name: value for name, value in fields.items() if value is not None}


def write_object(file: TextIO, head: Fields, lists: dict[str, Iterable[Fields]]) -> None:
    """Write the JSON object `head` with `lists` added, an item at a time."""
    file.write(json.dumps(head, allow_nan=False).removesuffix("}"))
    for name, items in lists.items():
        file.write(f',\n"{name}": [')
        for index, item in enumerate(items):
            file.write((",\n" if index else "\n") + json.dumps(item, allow_nan=False))
        file.write("\n]")
    file.write("}\n")


def write_json(snapshot: Snapshot, file: TextIO) -> None:
    lists = {
        "records": map(_nested_fields, snapshot.records),
        "calls": (call._asdict() for call in snapshot.calls),
        "spans": (span._asdict() for span in snapshot.spans),
        "allocations": (allocation._asdict() for allocation in snapshot.allocations),
    }
    shifted = {name: _shifted(items, snapshot.start_ns) for name, items in lists.items()}
    write_object(file, overview(snapshot), {**shifted})


def write_csv(snapshot: Snapshot, file: TextIO) -> None:
    writer = csv.DictWriter(file, _COLUMNS)
    writer.writeheader()
    for row in _shifted(_table_rows(snapshot), snapshot.start_ns):
        writer.writerow(row | {name: _cell(row[name]) for name in _NAMES if name in row})


def _table_rows(snapshot: Snapshot) -> Iterator[Fields]:
    for record in snapshot.records:
        yield {**_timing(record), **flat_fields(record)}
    for call in snapshot.calls:
        yield {"kind": "call", **call._asdict()}
    for span in snapshot.spans:
        yield span._asdict()
    for allocation in snapshot.allocations:
        row = allocation._asdict()
        yield {"kind": "memory", "name": row.pop("source"), "start_ns": row.pop("time_ns"), **row}
    for name, count in snapshot.dropped._asdict().items():
        if count:
            yield {"kind": "dropped", "name": name, "total": count}


def _cell(name: str) -> str:
    name = _text.printable(name)
    return f"'{name}" if name.lstrip().startswith(_FORMULA_STARTS) else name


def _timing(record: Record) -> Fields:
    names = ("kind", "name", "start_ns", "duration_ns", "submit_ns", "thread", "queue")
    return {**{name: getattr(record, name) for name in names}, "device": record.device.name}


def _nested_fields(record: Record) -> Fields:
    names = """variant layer implementation kernel launches groups group_size nbytes gb_per_s
        flops arithmetic tflop_per_s""".split()  # noqa: SIM905
    return {
        **_timing(record),
        **{name: getattr(record, name) for name in names},
        "roofline_share": record.roofline_share,
        "inputs": [tensor._asdict() for tensor in record.inputs],
        "outputs": [tensor._asdict() for tensor in record.outputs],
        "passed_over": dict(record.passed_over),
    }


def _shifted(items: Iterable[Fields], origin_ns: int) -> Iterator[Fields]:
    for item in items:
        for name in item.keys() & {"start_ns", "submit_ns", "time_ns"}:
            item[name] -= origin_ns
        yield item


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.4g}")
