"""What got slower, and what faster, between two saved runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from . import _text
from ._operations import Operation
from ._saved import Command, Run
from ._tables import Table

# A smaller change is not shown, nor is one within the spread of either run.
_LEAST_CHANGE = 0.05
# Fewer runs have no spread to go by, so they must change by this factor.
_FEWEST_RUNS, _CLEAR_FACTOR = 3, 1.5
# Nor is a change that is less than this share of the time of all commands, or of the wall time.
_LEAST_SHARE = 0.005
_WORSE = ("Slower", "Perhaps slower", "Run more often", "New")
_BETTER = ("Faster", "Perhaps faster", "Run less often", "Gone")
_HOST_KINDS = {"range": "range", "create": "creation", "call": "driver call"}


@dataclass(frozen=True)
class _Row:
    """All runs of one thing. `quartiles` are those of the time of one run."""

    operation: Operation
    runs: int
    quartiles: tuple[float, float, float]

    @property
    def median(self) -> float:
        return self.quartiles[1]

    @property
    def total(self) -> float:
        """Without the runs that were far slower than the rest, such as a first one."""
        return self.median * self.runs


_Pair = tuple[_Row | None, _Row | None]


def compare(before: Run, after: Run) -> str:
    """The report, as text."""
    # A file that names no variants and no layers can be matched only without them.
    commands = [command for run in (before, after) for command in run.commands]
    has_names = all(own.variant is not None for own in commands if own.implementation)
    device = _matched(*(_command_rows(run.commands, has_names) for run in (before, after)))
    host = _matched(_host_rows(before), _host_rows(after))
    sections: dict[str, list[_Pair]] = defaultdict(list)
    for pairs, whole in ((device, max(map(_busy, (before, after)))), (host, after.duration_ns)):
        for pair in sorted(pairs, key=lambda pair: -abs(_lost(pair))):
            if abs(_lost(pair)) >= _LEAST_SHARE * whole and (verdict := _verdict(*pair)):
                is_host = pairs is host
                sections[f"{verdict} on the host" if is_host else verdict].append(pair)
    lines = [_headline(sections), "", *_totals(before, after).lines(), *_caveats(before, after)]
    for verdict in (*_WORSE, *_BETTER):
        for title in (verdict, f"{verdict} on the host"):
            if title in sections:
                lines += ["", *_table(title, sections[title]).lines()]
    return "\n".join(lines)


def _busy(run: Run) -> float:
    return sum(command.duration_ns for command in run.commands)


def _quartiles(durations: Sequence[float]) -> tuple[float, float, float]:
    low, median, high = np.percentile(durations, (25, 50, 75)).tolist()
    return low, median, high


def _command_rows(commands: Sequence[Command], has_names: bool) -> list[_Row]:
    """A row for each primitive, with its launches added up, as a new path may have others."""
    times: dict[Operation, dict[Hashable, list[Command]]] = defaultdict(lambda: defaultdict(list))
    for own in commands:
        operation = Operation(
            kind=own.kind,
            name=own.name,
            # That of a copy depends on its bytes, and says nothing of its speed.
            variant=(own.variant or "") if has_names and own.kind != "copy" else "",
            layer=own.layer if has_names else "",
            implementation=own.implementation or None,
            inputs=own.inputs,
            outputs=own.outputs,
            nbytes=None if own.implementation else own.nbytes,
            # Only this tells apart the launches of a user's kernel.
            kernel=None if own.implementation else own.geometry,
        )
        times[operation][own.kernel, own.geometry, own.nbytes].append(own)
    rows = []
    for operation, by_launch in times.items():
        launches = list(by_launch.values())
        each = launches[0][0].launches if has_names else None
        runs = max(round(sum(map(len, launches)) / each), 1) if each else min(map(len, launches))
        parts = [
            np.multiply(_quartiles([x.duration_ns for x in own]), len(own)) for own in launches
        ]
        low, median, high = (np.sum(parts, axis=0) / runs).tolist()
        rows.append(_Row(operation, runs, (low, median, high)))
    return rows


def _host_rows(run: Run) -> list[_Row]:
    times = defaultdict(list)
    for kind, name, duration in run.host:
        if kind in _HOST_KINDS:
            times[Operation(kind=_HOST_KINDS[kind], name=name)].append(duration)
    return [_Row(operation, len(own), _quartiles(own)) for operation, own in times.items()]


# Ever looser ways to know a command again, when its path, its layouts or its sizes have changed.
_KEYS: tuple[Callable[[Operation], Hashable], ...] = (
    lambda own: own,
    lambda own: (own.variant, own.layer, own.inputs, own.outputs, own.nbytes, own.kernel),
    lambda own: (own.variant, own.layer, tuple(x.shape for x in own.inputs), own.nbytes),
    lambda own: (own.variant, own.layer),
    lambda own: own.layer,
)


def _matched(before: list[_Row], after: list[_Row]) -> list[_Pair]:
    """Pairs that leave no doubt, and then the rows that have no partner."""
    pairs: list[_Pair] = []
    for key in _KEYS:
        sides: dict[Hashable, tuple[list[_Row], list[_Row]]] = defaultdict(lambda: ([], []))
        for side, rows in enumerate((before, after)):
            for row in rows:
                sides[row.operation.kind, row.operation.name, key(row.operation)][side].append(row)
        before, after = [], []
        for old, new in sides.values():
            if len(old) == len(new) == 1:
                pairs.append((old[0], new[0]))
            else:
                before += old
                after += new
    return [*pairs, *((row, None) for row in before), *((None, row) for row in after)]


def _lost(pair: _Pair) -> float:
    """The time that the change costs the second run."""
    old, new = pair
    if old and new and _speed_verdict(old, new):
        return (new.median - old.median) * new.runs
    return (new.total if new else 0) - (old.total if old else 0)


def _speed_verdict(old: _Row, new: _Row) -> str | None:
    is_sure = min(old.runs, new.runs) >= _FEWEST_RUNS
    factor = 1 + _LEAST_CHANGE if is_sure else _CLEAR_FACTOR
    for verdict, fast, slow in (("Slower", old, new), ("Faster", new, old)):
        if slow.median > factor * fast.median and slow.quartiles[0] > fast.quartiles[2]:
            return verdict if is_sure else f"Perhaps {verdict.lower()}"
    return None


def _verdict(old: _Row | None, new: _Row | None) -> str | None:
    if old is None or new is None:
        return "New" if new else "Gone"
    if verdict := _speed_verdict(old, new):
        return verdict
    # How often a wait asks the driver goes by how long it lasts.
    is_wait = new.operation.name.endswith("Synchronize")
    if abs(new.runs - old.runs) > _LEAST_CHANGE * old.runs and not is_wait:
        return "Run more often" if new.runs > old.runs else "Run less often"
    return None


def _headline(sections: dict[str, list[_Pair]]) -> str:
    for title, verb in (
        ("Slower", "got"),
        ("Perhaps slower", "ran too seldom to tell, but seemed"),
    ):
        if title in sections:
            (old, new), count = sections[title][0], len(sections[title])
            assert old and new
            layer = f" in {new.operation.layer}" if new.operation.layer else ""
            return _text.printable(
                f"{count} command{'s' * (count > 1)} {verb} slower. "
                f"{_text.title(new.operation)}{layer} lost the most, "
                f"from {_text.duration(old.median)} to {_text.duration(new.median)} a run."
            )
    others = ", ".join(f"'{title}'" for title in sections if title.startswith(_WORSE))
    return f"No command got slower.{f' But see {others}.' if others else ''}"


def _change(old: float, new: float) -> str:
    return _text.change(new / old) if old else ""


def _totals(before: Run, after: Run) -> Table:
    figures: list[tuple[str, Callable[[int], str], float, float]] = [
        ("Wall time", _text.duration, before.duration_ns, after.duration_ns),
        ("Device time", _text.duration, _busy(before), _busy(after)),
        ("Commands", str, len(before.commands), len(after.commands)),
        ("Peak memory", _text.size, before.peak_memory, after.peak_memory),
    ]
    rows = [[name, show(int(a)), show(int(b)), _change(a, b)] for name, show, a, b in figures]
    return Table("", ["", "Before", "After", "Change"], rows, 1)


def _caveats(before: Run, after: Run) -> Iterator[str]:
    if before.devices and after.devices and before.devices != after.devices:
        old, new = (" and ".join(run.devices) for run in (before, after))
        yield _text.printable(f"The devices differ: {old} before, {new} after.")
    built = [sum(kind == "build" for kind, *_ in run.host) for run in (before, after)]
    if built[0] != built[1]:
        yield f"Modules that had to be built: {built[0]} before, {built[1]} after."
    for run, name in ((before, "first"), (after, "second")):
        if not run.is_complete:
            yield f"The {name} profile dropped items, so its counts and totals are too low."


def _table(title: str, pairs: Sequence[_Pair]) -> Table:
    rows = []
    for old, new in pairs:
        present = [row for row in (old, new) if row]
        operation = present[-1].operation
        was = [
            text
            for describe in (_problem, _text.method)
            if (text := describe(present[0].operation)) != describe(operation)
        ]
        rows.append(
            [
                _text.title(operation),
                operation.layer or "",
                _text.method(operation),
                _problem(operation),
                ", ".join(was),
                " -> ".join(dict.fromkeys(str(row.runs) for row in present)),
                *(_text.duration(row.median) if row else "" for row in (old, new)),
                _change(old.median, new.median) if old and new else "",
                f"{'-' if _lost((old, new)) < 0 else '+'}{_text.duration(abs(_lost((old, new))))}",
            ]
        )
    method = "Kind" if title.endswith("host") else "Implementation"
    header = ["Layer", method, "Problem", "Was", "Runs", "Before", "After", "Change"]
    return Table(title, [title, *header, "In all"], rows, 5)


def _problem(operation: Operation) -> str:
    return operation.kernel or _text.problem(operation)
