"""Tables as plain text."""

from __future__ import annotations

from collections.abc import Sequence

Table = list[list[str]]


def align(table: Table, left: Sequence[int] = (0,)) -> list[str]:
    """The lines of `table`, its columns flush right except those in `left`."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    flush_left = {column % len(widths) for column in left} if widths else set()
    return [
        "   ".join(
            cell.ljust(width) if column in flush_left else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in table
    ]
