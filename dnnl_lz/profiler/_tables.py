"""Tables of a report, as text and as HTML. Whatever a cell holds stays text."""

from __future__ import annotations

import html
from dataclasses import dataclass

from .._base.tables import align
from . import _text

_LONGEST_CELL = 72


@dataclass(frozen=True)
class Table:
    """Rows of text. The first `text_columns` are flush left, and empty columns are not shown."""

    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int

    def lines(self, limit: int | None = None) -> list[str]:
        """At most `limit` rows under the header."""
        rows, left = self._shown(limit)
        return align([list(map(_shortened, row)) for row in rows], range(left)) + self._rest(limit)

    def html(self, limit: int | None = None) -> str:
        """The same, without the title."""
        (header, *rows), left = self._shown(limit)
        body = "".join(_html_row("td", row, left) for row in rows)
        table = (
            f"<table><thead>{_html_row('th', header, left)}</thead><tbody>{body}</tbody></table>"
        )
        return table + "".join(f"<p>{line}</p>" for line in self._rest(limit))

    def _shown(self, limit: int | None) -> tuple[list[list[str]], int]:
        rows = self.rows[:limit]
        columns = [n for n in range(len(self.header)) if any(row[n] for row in rows)]
        left = sum(n < self.text_columns for n in columns)
        return [[row[n] for n in columns] for row in (self.header, *rows)], left

    def _rest(self, limit: int | None) -> list[str]:
        omitted = len(self.rows) - len(self.rows[:limit])
        return [f"... and {omitted} more"] if omitted else []


def escape(text: str) -> str:
    """`text` as HTML."""
    return html.escape(_text.printable(text))


def _html_row(tag: str, cells: list[str], text_columns: int) -> str:
    sides = ["left"] * text_columns + ["right"] * (len(cells) - text_columns)
    shown = [
        f'<{tag} style="text-align:{side}">{escape(cell)}</{tag}>'
        for cell, side in zip(cells, sides, strict=True)
    ]
    return f"<tr>{''.join(shown)}</tr>"


def _shortened(cell: str) -> str:
    """Without its middle, since modules' paths and C++ names tend to differ at their ends."""
    cell, kept = _text.printable(cell), (_LONGEST_CELL - 3) // 2
    return cell if len(cell) <= _LONGEST_CELL else f"{cell[:kept]}...{cell[-kept:]}"
