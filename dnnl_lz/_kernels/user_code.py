"""Compiles a user's OpenCL C file to one format, and finds out what the result depends on."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..ze import _origins, _pointees, _spirv
from . import blame, compiler, linking, spirv_repairs
from .compiler import CompileError

SUFFIXES = {"spirv": ".spv", "ptx": ".ptx"}

_MAKE_WORD = re.compile(r"(?:\\[ #]|[^ \n])+")
_MAKE_ESCAPE = re.compile(r"\\([ #])|\$(\$)")
_LOOKUP = re.compile(rb'(?:#\s*|__has_)include(_next)?[\s(]*(["<])([^">\n\0]+)')
_KERNEL = re.compile(
    r"^define .*_kernel .*?@([\w$]+)\(.*!kernel_arg_base_type (!\d+) !kernel_arg_type_qual (!\d+)",
    re.MULTILINE,
)
# A pointer to numbers, or to vectors, arrays or atomics of them; or else a vector.
_POINTER = re.compile(
    r"(?:_Atomic\()?(\w+)\)?(?:\[\d+\])*(?:(?: __attribute__\S*\))?\*| __attribute__\S*\))"
)
# Built-in functions have mangled or reserved names, but for printf.
_DECLARED = re.compile(r"^declare [^@]*@(?!_Z|__|printf\()([\w$]+)\(", re.MULTILINE)
_CALLED = re.compile(r" call [^@\n]*@([\w$]+)\(")


class Compiled(NamedTuple):
    """Code, and the `digests` of its source and then of the user's headers.

    A place where a new file would be a header too has `_origins.ABSENT`.
    """

    code: bytes
    digests: dict[Path, str]


def compile_file(
    source: Path,
    format: str,
    macros: Sequence[str],
    includes: Sequence[Path],
    *,
    is_whole: bool = False,
) -> Compiled:
    """`source` as "spirv" or "ptx". Each of `macros` is NAME or NAME=VALUE.

    If it `is_whole`, no other module will define what it only declares.
    """
    includes = [folder.absolute() for folder in includes]
    options = [*(f"-D{macro}" for macro in macros), *(f"-I{folder}" for folder in includes)]
    with tempfile.TemporaryDirectory() as folder:
        rule = Path(folder, "rule")
        started = Path(folder).stat().st_ctime_ns
        code = _compile(
            source, format, [*options, "-MD", "-MT", "rule", "-MF", str(rule)], is_whole
        )
        files = [source, *_headers(os.fsdecode(rule.read_bytes()))]
        places = {place for file in files for place in _searched(file, includes)}
        found = set(filter(Path.is_file, places))
        digests = {file: _origins.digest(file) for file in files}
        digests |= dict.fromkeys(sorted(places - found), _origins.ABSENT)
        rule.touch()
        for path in (*files, *found):
            if started < path.stat().st_ctime_ns <= rule.stat().st_ctime_ns:
                raise CompileError(f"{path} changed while it was compiled; compile it again")
    return Compiled(code, digests)


def with_notes(code: bytes, notes: Sequence[bytes]) -> bytes:
    """SPIR-V or PTX with lines of text that compilers pass over."""
    if code.startswith(_spirv.MAGIC):
        return _spirv.with_strings(code, notes)
    return code + b"".join(b"// %s\n" % note for note in notes)


def _compile(source: Path, format: str, options: Sequence[str], is_whole: bool) -> bytes:
    def finish(module: str) -> bytes:
        if format == "ptx":
            return linking.to_ptx(source, linking.lowered(source, module))
        if is_whole:
            _require_definitions(source, module)
        return spirv_repairs.to_spirv(source, module)

    to_ir = linking.to_ir if format == "ptx" else spirv_repairs.to_ir
    module = to_ir(source, options)
    if "_kernel void @" not in module:
        raise CompileError(f"{source} defines no kernel")
    try:
        code = finish(module)
    except CompileError as error:
        place = blame.culprit(to_ir(source, [*options, *blame.OPTIONS]), finish)
        raise CompileError(f"{str(error).rstrip()}\n{place}".rstrip()) from None
    return with_notes(code, list(_pointer_notes(module)))


def _require_definitions(source: Path, module: str) -> None:
    """The device's compiler would refuse the module, with no line."""
    if names := sorted(set(_CALLED.findall(module)) & set(_DECLARED.findall(module))):
        raise CompileError(f"{source} calls functions that have no definition: {', '.join(names)}")


def _pointer_notes(module: str) -> Iterator[bytes]:
    """Neither format keeps what a kernel's pointers point to, but clang's IR does."""
    for kernel, *nodes in _KERNEL.findall(module):
        types, qualifiers = (_strings(module, node) for node in nodes)
        matches = [_POINTER.fullmatch(name.replace("unsigned ", "u")) for name in types]
        pairs = zip(matches, types, strict=True)
        pointees = [found[1] if found else name * (name == "half") for found, name in pairs]
        yield _pointees.note(kernel, pointees, ["const" in words for words in qualifiers])


def _strings(module: str, node: str) -> list[str]:
    return re.findall(r'!"([^"]*)"', module.partition(f"\n{node} = ")[2].partition("\n")[0])


def _headers(rule: str) -> list[Path]:
    """The user's headers in clang's rule for make, which begins with a target and the source."""
    words = _MAKE_WORD.findall(rule.replace("\\\n", " "))[2:]
    paths = [Path(_MAKE_ESCAPE.sub(r"\1\2", word)) for word in words]
    own = {
        folder.resolve() for folder in (*compiler.OWN_DIRECTORIES, compiler.resource_directory())
    }
    return [path for path in paths if own.isdisjoint(path.resolve().parents)]


def _searched(file: Path, includes: Sequence[Path]) -> Iterator[Path]:
    """Where clang looks for the headers that `file` names. Its rule has only those it found."""
    for is_next, quote, name in _LOOKUP.findall(file.read_bytes()):
        for folder in [file.parent, *includes] if quote == b'"' else includes:
            path = folder / os.fsdecode(name)
            place = Path(os.path.realpath(path.parent), path.name)
            yield place
            if place.is_file() and not is_next:
                break
