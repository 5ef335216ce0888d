"""The file in which the tracer records a program, as csrc/tracer/records.h lays it out.

The program can write over its own memory or die at any point, so nothing in the file is trusted.
"""

from __future__ import annotations

import enum
from pathlib import Path

import numpy as np
import numpy.typing as npt

Rows = npt.NDArray[np.void]

LOGS = ("records", "calls", "allocations", "definitions")

_MAGIC = int.from_bytes(b"dlz trc1", "little")
_ROW_BYTES = 64
_HEADER_ROWS = 2
_MOST_ROWS = 1 << 28
_MOST_DEFINITIONS = 1 << 18
_LONGEST_TEXT = 4095


class Kind(enum.IntEnum):
    """RowKind."""

    TEXT = 1
    THREAD = 2
    DEVICE = 3
    QUEUE = 4
    CALL = 5
    ALLOCATION = 6
    COMMAND = 7
    WORK = 8


def _padded(size: int, **fields: str) -> np.dtype[np.void]:
    return np.dtype({"names": list(fields), "formats": list(fields.values()), "itemsize": size})


def _row(**fields: str) -> np.dtype[np.void]:
    return _padded(_ROW_BYTES, kind="u4", thread="u4", name="u4", owner="u4", **fields)


HEADER = _padded(
    _HEADER_ROWS * _ROW_BYTES,
    magic="u8",
    limits="4u8",
    offered="4u8",
    next_row="u8",
    submitted="u8",
    unattached="u8",
)
LAYOUTS = {
    Kind.TEXT: _row(text="V48"),
    Kind.THREAD: _row(),
    Kind.DEVICE: _row(ticks_per_second="u8", tick_bits="u8", uuid="V16"),
    Kind.QUEUE: _row(is_immediate="u8"),
    Kind.CALL: _row(start_ns="i8", end_ns="i8", result="u4"),
    Kind.ALLOCATION: _row(time_ns="i8", change="i8"),
    Kind.COMMAND: _row(
        submit_ns="i8",
        read_ns="i8",
        anchor_ns="i8",
        anchor_ticks="u8",
        start_ticks="u8",
        end_ticks="u8",
    ),
    Kind.WORK: _row(work="u4", work_name="u4", nbytes="u8", groups="3u4", group_size="3u4"),
}


def create(path: Path, max_records: int) -> None:
    """Write a file with no rows, and room for `max_records` items of each kind."""
    header = np.zeros((), HEADER)
    header["magic"], header["next_row"] = _MAGIC, _HEADER_ROWS
    header["limits"] = (max_records, max_records, max_records, _MOST_DEFINITIONS)
    path.write_bytes(header.tobytes())


class RecordFile:
    """What a file holds. If its header is lost, it `is_damaged` and its counts are 0."""

    def __init__(self, path: Path) -> None:
        try:
            size = min(path.stat().st_size // _ROW_BYTES, _MOST_ROWS) * _ROW_BYTES
            data = np.fromfile(path, np.uint8, size) if size else np.zeros(0, np.uint8)
        except OSError:
            data = np.zeros(0, np.uint8)
        head = data[: HEADER.itemsize].tobytes().ljust(HEADER.itemsize, b"\0")
        header = np.frombuffer(head, HEADER)[0]
        self.is_damaged = int(header["magic"]) != _MAGIC
        if self.is_damaged:
            header = np.zeros(1, HEADER)[0]
        self.offered: dict[str, int] = dict(zip(LOGS, header["offered"].tolist(), strict=True))
        self.submitted = int(header["submitted"])
        self.unattached = int(header["unattached"])
        self._data = data[: len(data) - len(data) % _ROW_BYTES]
        self._kinds = self._data.view(LAYOUTS[Kind.THREAD])["kind"].copy()
        self._kinds[:_HEADER_ROWS] = 0

    def numbers(self, kind: Kind) -> npt.NDArray[np.intp]:
        """The numbers of the rows of one kind."""
        return np.flatnonzero(self._kinds == kind)

    def rows(self, kind: Kind, numbers: npt.NDArray[np.intp] | None = None) -> Rows:
        """The rows of one kind, or those with these numbers, which must exist."""
        rows: Rows = self._data.view(LAYOUTS[kind])
        return rows[self.numbers(kind) if numbers is None else numbers]

    def row(self, kind: Kind, number: int) -> np.void | None:
        """None unless there is such a row."""
        if number >= len(self._kinds) or self._kinds[number] != kind:
            return None
        row: np.void = self._data.view(LAYOUTS[kind])[number]
        return row

    def text(self, number: int) -> str | None:
        """The text that starts in a row, or None unless it is whole."""
        found = b""
        while len(found) <= _LONGEST_TEXT and (row := self.row(Kind.TEXT, number)) is not None:
            part, end, _ = bytes(row["text"]).partition(b"\0")
            found, number = found + part, number + 1
            if end:
                return found.decode(errors="backslashreplace")
        return None
