"""Player: runs a program as command lists, in the order of its engine's work."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from .. import ze
from ..memory_desc import MemoryDesc
from .launches import Arguments, Launches
from .program import Program
from .site import FLAG_STRIDE, Step


class Player:
    """Its `Arguments` are the program's inputs, its outputs and an arena.

    They must lie as the program describes them, and no output may overlap another argument. A list
    serves all Arguments with the same addresses, and is started by theirs.
    """

    def __init__(self, program: Program) -> None:
        self.program, engine = program, program.engine
        self._faults = engine.empty(MemoryDesc([len(program.checked), FLAG_STRIDE], "s32"))
        self._launches = Launches(
            engine, program.steps, program.pointers, self._faults, program.constants
        )

    def record(self, arguments: Arguments) -> ze.CommandList:
        """All steps."""
        with self._recording(is_first=True) as commands:
            self._launches.append(commands, arguments, slice(None))
        return commands

    def record_marked(self, arguments: Arguments, marks: Sequence[ze.Event]) -> ze.CommandList:
        """The same, with one of `marks` before each step and one after the last."""
        with self._recording(is_first=True) as commands:
            for n, mark in enumerate(marks):
                commands.append_barrier(signal=mark)
                self._launches.append(commands, arguments, slice(n, n + 1))
        return commands

    def record_singly(self, arguments: Arguments) -> Iterator[tuple[Step, ze.CommandList]]:
        """A list for each step, for a profiler that can only time the host."""
        for n, step in enumerate(self.program.steps):
            with self._recording(is_first=n == 0) as commands:
                self._launches.append(commands, arguments, slice(n, n + 1))
            yield step, commands

    def check(self) -> None:
        """If indices are checked, waits for the last run, and raises if one was out of range."""
        if self.program.checked:
            for label, flags in zip(self.program.checked, self._faults.numpy(), strict=True):
                if flags[0]:
                    raise IndexError(f"an index is out of range in {label or 'the network'}")

    @contextlib.contextmanager
    def _recording(self, *, is_first: bool) -> Iterator[ze.CommandList]:
        with self.program.engine.record() as commands:
            if is_first and self.program.checked:
                commands.append_fill(self._faults, b"\0")
            yield commands
