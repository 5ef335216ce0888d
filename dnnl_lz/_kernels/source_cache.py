"""OpenCL C from a string, compiled once: the code is kept in memory and on disk."""

from __future__ import annotations

import contextlib
import json
import numbers
import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from .._base import checks
from .._base.sized_cache import SizedCache
from ..ze import _origins
from . import compiler, linking, user_code
from .compiler import CompileError
from .disk_cache import DiskCache

Defines = Mapping[str, str | float]
Folders = Iterable[str | os.PathLike[str]]

_NAME = "<source>"
_MACRO = re.compile(r"[A-Za-z_]\w*(\([\w, .]*\))?", re.ASCII)


class _Entry(NamedTuple):
    code: bytes
    headers: list[tuple[str, str]]
    tools: list[str | None]


_entries: SizedCache[_Entry] = SizedCache(64 << 20)


def code_for(
    source: str, format: str, defines: Defines | None = None, include_dirs: Folders = ()
) -> bytes:
    """`source` as "spirv" or "ptx". Raises CompileError with clang's diagnostics."""
    _check_source(source)
    macros, includes = _macros(defines), _folders(include_dirs)
    folders = includes, os.environ.get("CPATH")  # clang searches these too
    key = ascii((source, format, macros, folders, linking.recipe_digest())).encode()
    tools = _tools(format)
    entry = _entries.get(key)
    if entry is None or not _is_current(entry, tools):
        disk = DiskCache.from_environment()
        entry = _unpack(stored) if disk and (stored := disk.load(key)) else None
        if entry is None or not _is_current(entry, tools):
            entry = _Entry(*_compile(source, format, macros, includes), tools)
            if disk:
                disk.store(key, _pack(entry))
        _entries.put(key, entry, len(key) + len(entry.code))
    return entry.code


def _check_source(source: object) -> None:
    advice = "for a file, pass Path(name).read_text()"
    if not isinstance(source, str):
        raise TypeError(f"source must be OpenCL C as a str; got {type(source).__name__}; {advice}")
    if re.fullmatch(r"[^\n;{]*\.cl", source):
        raise ValueError(f"source must be OpenCL C itself; got {checks.shown(source)}; {advice}")


def _macros(defines: Defines | None) -> list[str]:
    if not isinstance(defines, Mapping | None):
        raise TypeError(f"defines must map names to values; got {checks.shown(defines)}")
    for name in defines or ():
        if not isinstance(name, str) or not _MACRO.fullmatch(name):
            raise ValueError(f"defines has {checks.shown(name)}, which is not a macro's name")
    return sorted(f"{name}={_spelled(name, value)}" for name, value in (defines or {}).items())


def _spelled(name: str, value: object) -> str:
    if isinstance(value, numbers.Integral):
        return str(int(value))
    if isinstance(value, numbers.Real):
        # A literal without the suffix is a double, which is slow on most GPUs or missing.
        return f"{checks.real(f'defines[{name!r}]', value)!r}f"
    if not isinstance(value, str):
        raise TypeError(f"defines[{name!r}] must be a str or a number; got {checks.shown(value)}")
    if re.search(r"[\0\n\r]", value):
        raise ValueError(f"defines[{name!r}] must be one line of text; got {checks.shown(value)}")
    return value


def _folders(given: Folders) -> list[Path]:
    if isinstance(given, str | os.PathLike):
        given = [given]
    folders = [Path(item).absolute() for item in checks.sequence("include_dirs", given, "paths")]
    for folder in folders:
        if not folder.is_dir():
            raise ValueError(f"include_dirs has {folder}, which is not a directory")
    return folders


def _tools(format: str) -> list[str | None]:
    clang = None
    with contextlib.suppress(CompileError):
        clang = compiler.find_clang()
    libclc = linking.find_libclc() if format == "ptx" else None
    return [linking.identity(clang), linking.identity(libclc)]


def _is_current(entry: _Entry, tools: list[str | None]) -> bool:
    """A tool that is gone makes nothing stale, so a full cache runs without a compiler."""
    same_tools = all(now in (None, then) for now, then in zip(tools, entry.tools, strict=True))
    return same_tools and _origins.first_change(Path(), entry.headers) is None


def _compile(
    source: str, format: str, macros: list[str], includes: list[Path]
) -> tuple[bytes, list[tuple[str, str]]]:
    with tempfile.TemporaryDirectory() as name:
        file = Path(name).resolve() / _NAME
        file.write_bytes(source.encode(errors="replace"))
        try:
            code, digests = user_code.compile_file(file, format, macros, includes, is_whole=True)
        except CompileError as error:
            raise CompileError(str(error).replace(str(file), _NAME).rstrip()) from None
    return code, [(str(at), it) for at, it in digests.items() if file.parent not in at.parents]


def _pack(entry: _Entry) -> bytes:
    return json.dumps([entry.headers, entry.tools]).encode() + b"\n" + entry.code


def _unpack(stored: bytes) -> _Entry:
    heading, _, code = stored.partition(b"\n")
    return _Entry(code, *json.loads(heading))
