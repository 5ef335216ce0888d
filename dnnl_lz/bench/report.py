"""A comparison as text: its setting, its table and its summary."""

from __future__ import annotations

from collections import Counter

from .._base.tables import Table, align
from .comparison import Comparison, Row
from .results import Result, Run


def text_report(comparison: Comparison, *, details: bool = False) -> str:
    """A line for each name and shape, or with `details` for each case."""
    if details:
        table = align(_detail_table(comparison), left=(0, 1, -1))
    else:
        table = [legend(comparison), *align(overview_table(comparison))]
    sections = [setting(comparison), table, summary(comparison), failures(comparison)]
    sections.append(align(overhead_table(comparison)))
    return "\n\n".join("\n".join(map(printable, lines)) for lines in sections if lines)


def setting(comparison: Comparison) -> list[str]:
    """Who ran where, and whose copy and products are the roofs."""
    run = comparison.run
    roofline = f"Roofline: {_bandwidth(comparison.roofline)}, "
    if copies := comparison.copies_beside:
        span = f"{_bandwidth(min(copies))} to {_bandwidth(max(copies))}"
        roofline = f"Roofline: our own large copy beside each case, from {span}"
    elif comparison.peers:
        fastest = comparison.roofline_run
        others = ", ".join(
            f"{other.software}: {_bandwidth(other.copy_bandwidth)}"
            for other in (run, *comparison.peers)
            if other is not fastest
        )
        roofline += f"a large copy by {fastest.software} ({others})"
    else:
        roofline += "our own large copy (no peers were given)"
    lines = [_who_and_where(run), *(f"Peer: {_who_and_where(p)}" for p in comparison.peers)]
    for peer in comparison.peers:
        if (peer.device, peer.threads) != (run.device, run.threads):
            lines.append(f"Warning: {peer.software} ran on another device or thread count")
    peaks = [
        f"Arithmetic peak in {dtype}: {_teraflops(best)} TFLOP/s, the fastest product measured "
        f"({best.library}, {best.label})"
        for dtype, best in comparison.peaks.items()
    ]
    return [*lines, roofline, *peaks]


def roof(comparison: Comparison) -> str:
    """What the shares are shares of."""
    return "lower roof" if comparison.peaks else "roofline"


def chart_title(comparison: Comparison) -> str:
    return f"Share of {'the lower roof' if comparison.peaks else 'copy bandwidth'}, by case"


def legend(comparison: Comparison) -> str:
    """What the cells of the overview table hold."""
    against_peers = ", speed against the fastest peer" if comparison.peers else ""
    products = ""
    if comparison.peaks:
        products = " for a product TFLOP/s and (share of the copy bandwidth),"
    return f"Each cell: time,{products} share of the {roof(comparison)}{against_peers}"


def overview_table(comparison: Comparison) -> Table:
    """A row for each name and shape, and a column for each type and layout."""
    return [
        ["case", *comparison.variants],
        *(
            [label, *(_cell(comparison.row(label, variant)) for variant in comparison.variants)]
            for label in comparison.labels
        ),
    ]


def overhead_table(comparison: Comparison) -> Table:
    """Ours, then the peers' counterparts; nothing if we measured none."""
    runs = (comparison.run, *comparison.peers) if comparison.run.overheads else ()
    rows = [[name, f"{value:.4g}"] for run in runs for name, value in run.overheads.items()]
    return [["overhead", "measured"], *rows] if rows else []


def summary(comparison: Comparison) -> list[str]:
    """The geometric means and the worst cases."""
    lines = []
    total = len(comparison.rows)
    figures = (
        (f"Share of the {roof(comparison)}", comparison.summary(lambda row: row.share), "{:.0%}"),
        ("Speed against the fastest peer", comparison.summary(lambda row: row.speedup), "{:.2f}x"),
    )
    for title, figure, form in figures:
        if figure is not None:
            lines.append(
                f"{title}, {figure.count} of {total} cases: geometric mean "
                f"{form.format(figure.geometric_mean)}, worst {form.format(figure.worst)} "
                f"({figure.worst_case})"
            )
    for dtype in comparison.peaks if len(comparison.peaks) > 1 else ():
        if speed := comparison.summary(lambda row: row.speedup, dtype):
            lines.append(
                f"Speed against the fastest peer in {dtype}, {speed.count} cases: geometric mean "
                f"{speed.geometric_mean:.2f}x, worst {speed.worst:.2f}x ({speed.worst_case})"
            )
    peer_copy = max((peer.copy_bandwidth for peer in comparison.peers), default=comparison.roofline)
    has_one_roof = not (comparison.peaks or comparison.copies_beside)
    if peer_copy < comparison.roofline and has_one_roof and (shares := figures[0][1]):
        factor = comparison.roofline / peer_copy
        lines.append(
            f"Share of the peers' fastest copy: geometric mean "
            f"{shares.geometric_mean * factor:.0%}, worst {shares.worst * factor:.0%}"
        )
    extremes = (
        ("Most scratch memory: {:.2%} of the input", "scratch_share"),
        ("Most growth of time at ten times the size: {:.1f}x", "time_growth"),
        ("Most growth of scratch memory at ten times the size: {:.1f}x", "scratch_growth"),
    )
    for form, name in extremes:
        values = [(getattr(row.ours, name), row.name) for row in comparison.rows]
        if most := max((pair for pair in values if pair[0]), default=None):
            lines.append(f"{form.format(most[0])} ({most[1]})")
    return lines


def failures(comparison: Comparison) -> list[str]:
    """Each of our failures, and a count of the peers'."""
    lines = [f"FAILED {row.name}: {row.ours.error}" for row in comparison.rows if row.ours.error]
    missing = Counter(result.library for result in comparison.peer_results if result.error)
    for library, count in missing.items():
        lines.append(f"{library} has no time for {count} of its cases; its JSON file says why")
    return lines


def _cell(row: Row | None) -> str:
    if row is None:
        return ""
    if row.ours.seconds is None:
        return "FAILED"
    speedup = "" if row.speedup is None else f" {row.speedup:5.2f}x"
    rates = ""
    if row.ours.flops:
        rates = f" {_teraflops(row.ours):>6} {f'({row.bandwidth_share:.0%})':>6}"
    return f"{_duration(row.ours.seconds)}{rates} {row.share:4.0%}{speedup}"


def _detail_table(comparison: Comparison) -> Table:
    """Columns that no case has a figure for are left out."""
    rows = [_details(row) for row in comparison.rows]
    titles = [title for title in rows[0] if any(row[title] for row in rows)] if rows else []
    return [titles, *([row[title] for title in titles] for row in rows)]


def _details(row: Row) -> dict[str, str]:
    def optional(form: str, value: float | None) -> str:
        return "" if value is None else form.format(value)

    ours, peer = row.ours, row.peer
    return {
        "case": ours.label,
        "variant": ours.variant,
        "time": _duration(ours.seconds) if ours.seconds else "FAILED",
        "GB/s": optional("{:.1f}", ours.seconds and ours.nbytes / ours.seconds / 1e9),
        "share": optional("{:.0%}", row.bandwidth_share),
        "TFLOP/s": _teraflops(ours),
        "of lower roof": optional("{:.0%}", row.share if ours.flops else None),
        "fastest peer": peer.library if peer else "",
        "its time": _duration(peer.seconds) if peer and peer.seconds else "",
        "speed": optional("{:.2f}x", row.speedup),
        "scratch": optional("{:.2%}", ours.scratch_share),
        "time at 10x": optional("{:.1f}x", ours.time_growth),
        "scratch at 10x": optional("{:.1f}x", ours.scratch_growth),
        "implementation": ours.implementation or "",
    }


def _who_and_where(run: Run) -> str:
    threads = f", {run.threads} threads" if run.threads else ""
    return f"{run.software} on {run.device}{threads}"


def _teraflops(result: Result) -> str:
    if result.flop_rate is None:
        return ""
    rate = result.flop_rate / 1e12
    return f"{rate:.3f}" if rate < 10 else f"{rate:.1f}"


def _duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def _bandwidth(bytes_a_second: float) -> str:
    return f"{bytes_a_second / 1e9:.1f} GB/s"


def printable(line: str) -> str:
    """Text from a results file must not control the terminal."""
    return "".join(character if character.isprintable() else "?" for character in line)
