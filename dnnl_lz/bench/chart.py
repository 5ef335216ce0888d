"""A comparison as a self-contained SVG: a bar for each case, with a mark for its fastest peer."""

from __future__ import annotations

from xml.etree import ElementTree

from . import report
from .comparison import Comparison, Row

_MARGIN = 16
_LINE = 18
_LABEL_WIDTH = 320
_PANEL_WIDTH = 180
# Each bar's figure stands to its left, in the end of the column before.
_FIGURE_WIDTH = 50
_MIN_WIDTH = 860
_BAR_HEIGHT = 11
# A bar at the roofline is this long. Bars stop at _MAX_SHARE; the figure beside one is exact.
_ROOFLINE_LENGTH = 100
_MAX_SHARE = 1.25

# The picture brings its own background, so it reads on any page, whichever scheme it picks.
_STYLE = """
text { font: 12px sans-serif; fill: #1f2328 }
.title { font-weight: bold } .end { text-anchor: end } .failed { fill: #cf222e }
.page { fill: #ffffff } .stripe { fill: #f1f3f5 } .roofline { fill: #6e7781 }
.ours { fill: #6cb0f5 } .peer { fill: #a33b00 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .failed { fill: #ff7b72 }
  .page { fill: #0d1117 } .stripe { fill: #1a2029 } .roofline { fill: #9198a1 }
  .ours { fill: #2769c4 } .peer { fill: #ffb454 }
}
"""


class _Canvas:
    """Positions are those of an element's left edge and of the top of its line."""

    def __init__(self, title: str, width: int, height: int) -> None:
        self.root = ElementTree.Element(
            "svg",
            xmlns="http://www.w3.org/2000/svg",
            viewBox=f"0 0 {width} {height}",
            width=str(width),
            height=str(height),
            role="img",
        )
        ElementTree.SubElement(self.root, "title").text = title
        ElementTree.SubElement(self.root, "style").text = _STYLE
        self.box("page", 0, 0, width, height)

    def box(self, style: str, x: float, y: float, width: float, height: float) -> None:
        place = {"x": x, "y": y, "width": width, "height": height}
        attributes = {name: f"{round(value, 1):g}" for name, value in place.items()}
        ElementTree.SubElement(self.root, "rect", {"class": style, **attributes})

    def text(self, content: str, x: float, y: float, style: str = "") -> None:
        attributes = {"x": f"{x:g}", "y": f"{y + _LINE - 5:g}"} | (
            {"class": style} if style else {}
        )
        ElementTree.SubElement(self.root, "text", attributes).text = report.printable(content)

    def bar(self, x: float, y: float, length: float) -> None:
        self.box("ours", x, y + (_LINE - _BAR_HEIGHT) / 2, length, _BAR_HEIGHT)

    def peer_mark(self, x: float, y: float) -> None:
        self.box("peer", x - 1.5, y + 1, 3, _LINE - 2)


def svg_chart(comparison: Comparison) -> str:
    """A row for each name and shape, and a panel for each type and layout."""
    heading = report.setting(comparison)
    legend_top = _MARGIN + _LINE * len(heading)
    top = legend_top + _LINE * 2.5
    height = _LINE * len(comparison.labels)
    width = 2 * _MARGIN + _LABEL_WIDTH + _PANEL_WIDTH * len(comparison.variants) - _FIGURE_WIDTH
    canvas = _Canvas(
        report.chart_title(comparison), max(width, _MIN_WIDTH), int(top + height + _MARGIN)
    )

    for index, line in enumerate(heading):
        canvas.text(line, _MARGIN, _MARGIN + _LINE * index, "" if index else "title")
    _draw_legend(canvas, legend_top, report.roof(comparison), with_peers=bool(comparison.peers))
    for index, label in enumerate(comparison.labels):
        if index % 2 == 0:
            canvas.box("stripe", _MARGIN - 4, top + _LINE * index, width - 2 * _MARGIN + 8, _LINE)
        canvas.text(label, _MARGIN, top + _LINE * index)
    for column, variant in enumerate(comparison.variants):
        left = _MARGIN + _LABEL_WIDTH + _PANEL_WIDTH * column
        canvas.text(variant, left, top - _LINE, "title")
        for index, label in enumerate(comparison.labels):
            if row := comparison.row(label, variant):
                _draw_case(canvas, row, left, top + _LINE * index)
        canvas.box("roofline", left + _ROOFLINE_LENGTH, top, 1, height)
    ElementTree.indent(canvas.root, space="")
    return ElementTree.tostring(canvas.root, encoding="unicode") + "\n"


def _draw_legend(canvas: _Canvas, y: float, roof: str, *, with_peers: bool) -> None:
    canvas.bar(_MARGIN, y, 20)
    canvas.text(f"dnnl_lz, as a share of the {roof}", _MARGIN + 26, y)
    x = _MARGIN + _LABEL_WIDTH
    canvas.box("roofline", x, y + 1, 1, _LINE - 2)
    canvas.text(f"the {roof}", x + 8, y)
    if with_peers:
        canvas.peer_mark(x + _PANEL_WIDTH, y)
        canvas.text("the fastest peer", x + _PANEL_WIDTH + 8, y)


def _draw_case(canvas: _Canvas, row: Row, x: float, y: float) -> None:
    def length(share: float) -> float:
        return min(share, _MAX_SHARE) * _ROOFLINE_LENGTH

    if row.share is None:
        canvas.text("failed", x - 5, y, "failed end")
    else:
        canvas.bar(x, y, length(row.share))
        canvas.text(f"{row.share:.0%}", x - 5, y, "end")
    if row.peer_share is not None:
        canvas.peer_mark(x + length(row.peer_share), y)
