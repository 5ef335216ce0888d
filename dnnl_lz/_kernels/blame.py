"""Finds the line of a user's source that a failure after clang's front end is due to.

Such a failure names no place, or crashes clang. So calls are left out of the IR until it goes away.
"""

from __future__ import annotations

import bisect
import contextlib
import re
from collections.abc import Callable
from pathlib import Path

from .compiler import CompileError, demangle

# For the IR that `culprit` needs.
OPTIONS = ("-gline-tables-only", "-fdebug-compilation-dir=.")

_CALL = re.compile(
    r"^ +(?P<value>%[\w.]+ = )?call (?:[a-z_]+ )*?(?P<type>void|half|float|double|i\d+|<[^>]*>|"
    r"ptr(?: addrspace\(\d+\))?|target\([^)]*\)) (?:\(.*?\) )?(?:@(?P<callee>[\w.$]+)\(|asm )"
    r".*!dbg !(?P<place>\d+).*",
    re.MULTILINE,
)
_FROM_SOURCE = re.compile(r"^define [^@]*@([\w.$]+)\(.* !dbg !", re.MULTILINE)
_DEBUG_NOTE = re.compile(r",? !dbg !\d+|^!llvm\.dbg\.cu = .*|, !llvm\.loop !\d+", re.MULTILINE)
_NODE = re.compile(r"^!(\d+) = (?:distinct )?!DI\w+\((.*)\)$", re.MULTILINE)
_FIELD = re.compile(r'(\w+): (?:!?(\d+)|"([^"]*)")')
_ESCAPE = re.compile(rb"\\([0-9A-F]{2}|\\)")


def culprit(module: str, finish: Callable[[str], object]) -> str:
    """A diagnostic for the call in the IR `module` that makes `finish` fail, or "" if none does."""
    own = set(_FROM_SOURCE.findall(module))
    calls = [call for call in _CALL.finditer(module) if call["callee"] not in own]

    def failure(count: int) -> str:
        """What goes wrong with only the first `count` calls, but for the numbers of values."""
        parts, done = [], 0
        for call in calls[count:]:
            stand_in = f"{call['value']}freeze {call['type']} poison" if call["value"] else ""
            parts += [module[done : call.start()], stand_in]
            done = call.end()
        try:
            finish(_DEBUG_NOTE.sub("", "".join([*parts, module[done:]])))
        except CompileError as error:
            return re.sub(r"\d+", "", str(error))
        return ""

    whole = failure(len(calls))
    needed = bisect.bisect_left(range(len(calls)), True, key=lambda count: failure(count) == whole)
    return _diagnostic(module, calls[needed - 1]) if needed else ""


def _diagnostic(module: str, call: re.Match[str]) -> str:
    """In clang's own form."""
    nodes = {
        number: {name: digits or text for name, digits, text in _FIELD.findall(fields)}
        for number, fields in _NODE.findall(module)
    }
    place = nodes[call["place"]]
    file = _unescaped(nodes[nodes[place["scope"]]["file"]]["filename"])
    line, column = int(place["line"]), int(place.get("column", 1))
    what = f"call of '{demangle(call['callee'])}'" if call["callee"] else "assembly"
    lines = [f"{file}:{line}:{column}: error: this {what} cannot be compiled for the device"]
    with contextlib.suppress(OSError, IndexError):
        text = Path(file).read_bytes().splitlines()[line - 1]
        indent = re.sub(r"[^\t]", " ", text[: column - 1].decode(errors="replace"))
        lines += [f"{line:5} | {text.decode(errors='replace')}", f"{'':5} | {indent}^"]
    return "\n".join(lines)


def _unescaped(text: str) -> str:
    raw = _ESCAPE.sub(
        lambda code: b"\\" if code[1] == b"\\" else bytes([int(code[1], 16)]), text.encode()
    )
    return raw.decode(errors="surrogateescape")
