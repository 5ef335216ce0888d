"""Bring the tables and charts of docs/performance.md up to date: python -m benchmarks.write_tables.

What stands between ``<!-- bench NAME -->`` and ``<!-- end -->`` in the page is rewritten from the
folder benchmarks/results/NAME: dnnl_lz.json is our run, and every other JSON file a peer's. The
chart goes to images/NAME.svg beside the page.
"""

from __future__ import annotations

import argparse
import re
from pathlib import Path

from dnnl_lz.bench import report
from dnnl_lz.bench.chart import svg_chart
from dnnl_lz.bench.comparison import Comparison
from dnnl_lz.bench.results import Run

_ROOT = Path(__file__).resolve().parents[1]
_OURS = "dnnl_lz.json"
_BLOCK = re.compile(r"(<!-- bench ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--page", type=Path, default=_ROOT / "docs" / "performance.md")
    parser.add_argument("--results", type=Path, default=_ROOT / "benchmarks" / "results")
    args = parser.parse_args()
    try:
        update(args.page, args.results)
    except (OSError, ValueError) as error:
        parser.error(str(error))


def update(page: Path, results: Path) -> None:
    """Rewrite the blocks of `page` and their charts. Nothing is written unless all runs load."""
    text = page.read_text(encoding="utf-8")
    comparisons = {block[2]: _load(results / block[2]) for block in _BLOCK.finditer(text)}
    if not comparisons:
        raise ValueError(f"{page} has no block from <!-- bench NAME --> to <!-- end -->")
    images = page.parent / "images"
    images.mkdir(exist_ok=True)
    for name, comparison in comparisons.items():
        (images / f"{name}.svg").write_text(svg_chart(comparison), encoding="utf-8")
    text = _BLOCK.sub(lambda m: m[1] + _markdown(m[2], comparisons[m[2]]) + m[3], text)
    page.write_text(text, encoding="utf-8")


def _load(folder: Path) -> Comparison:
    peers = [Run.load(path) for path in sorted(folder.glob("*.json")) if path.name != _OURS]
    return Comparison(Run.load(folder / _OURS), peers)


def _markdown(name: str, comparison: Comparison) -> str:
    facts = report.setting(comparison) + report.summary(comparison) + report.failures(comparison)
    sections = [
        "\n".join(f"- {_escape(fact)}" for fact in facts),
        f"![Share of copy bandwidth, by case](images/{name}.svg)",
        f"{report.legend(comparison)}.",
        _table(report.overview_table(comparison)),
        _table(report.overhead_table(comparison)),
    ]
    return "".join(f"\n{section}\n" for section in sections if section) + "\n"


def _table(table: report.Table) -> str:
    if not table:
        return ""
    head, *body = ([_escape(" ".join(cell.split())) for cell in row] for row in table)
    rule = ["---", *["---:"] * (len(head) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *body))


def _escape(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&]", r"\\\g<0>", report.printable(text))


if __name__ == "__main__":
    main()
