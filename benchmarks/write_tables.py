"""Write the tables and charts of the saved runs: python -m benchmarks.write_tables.

In each folder benchmarks/results/NAME, dnnl_lz.json is our run and every other JSON file a peer's.
The tables go to README.md beside them, and the chart to docs/images/NAME.svg.
"""

from __future__ import annotations

import argparse
import os
import re
from pathlib import Path

from dnnl_lz._base.tables import Table
from dnnl_lz.bench import report
from dnnl_lz.bench.chart import svg_chart
from dnnl_lz.bench.comparison import Comparison
from dnnl_lz.bench.results import Run

_ROOT = Path(__file__).resolve().parents[1]
_OURS = "dnnl_lz.json"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, default=_ROOT / "docs" / "images")
    parser.add_argument("--results", type=Path, default=_ROOT / "benchmarks" / "results")
    args = parser.parse_args()
    try:
        update(args.results, args.images)
    except (OSError, ValueError) as error:
        parser.error(str(error))


def update(results: Path, images: Path) -> None:
    """Write the page and the chart of each folder. Nothing is written unless all runs load."""
    comparisons = {path.parent: _load(path.parent) for path in results.glob(f"*/{_OURS}")}
    if not comparisons:
        raise ValueError(f"no folder in {results} has a {_OURS}")
    images.mkdir(exist_ok=True)
    for folder, comparison in comparisons.items():
        chart = images / f"{folder.name}.svg"
        chart.write_text(svg_chart(comparison), encoding="utf-8")
        page = _markdown(folder.name, comparison, os.path.relpath(chart, folder))
        (folder / "README.md").write_text(page, encoding="utf-8")


def _load(folder: Path) -> Comparison:
    peers = [Run.load(path) for path in sorted(folder.glob("*.json")) if path.name != _OURS]
    return Comparison(Run.load(folder / _OURS), peers)


def _markdown(name: str, comparison: Comparison, chart: str) -> str:
    facts = report.setting(comparison) + report.summary(comparison) + report.failures(comparison)
    sections = [
        f"# {name}",
        "Written by `python -m benchmarks.write_tables`. [How these were run](../README.md).",
        "\n".join(f"- {_escape(fact)}" for fact in facts),
        f"![{report.chart_title(comparison)}]({chart})",
        f"{report.legend(comparison)}.",
        _table(report.overview_table(comparison)),
        _table(report.overhead_table(comparison)),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _table(table: Table) -> str:
    if not table:
        return ""
    head, *body = ([_escape(" ".join(cell.split())) for cell in row] for row in table)
    rule = ["---", *["---:"] * (len(head) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *body))


def _escape(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&]", r"\\\g<0>", report.printable(text))


if __name__ == "__main__":
    main()
