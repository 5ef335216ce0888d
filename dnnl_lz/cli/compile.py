"""Compile an OpenCL C file to NAME.spv, for Intel GPUs and CPUs, and NAME.ptx, for NVIDIA GPUs.

It uses the recipe and the headers of dnnl_lz's own kernels. Engine.load_module and
ze.Module.from_file then pick the file that suits a device, and refuse it once the source or a
header has changed.
"""

from __future__ import annotations

import argparse
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from .. import ze
from .._kernels import compiler
from ..ze import _origins, _seal
from ._common import SUCCESS, CommandError

_COMPILERS: dict[str, tuple[str, Callable[[Path, list[str]], bytes]]] = {
    "spirv": (".spv", compiler.compile_spirv),
    "ptx": (".ptx", compiler.compile_ptx),
}
_MAKE_WORD = re.compile(r"(?:\\[ #]|[^ \n])+")
_MAKE_ESCAPE = re.compile(r"\\([ #])|\$(\$)")
_LOOKUP = re.compile(rb'(?:#\s*|__has_)include(_next)?[\s(]*(["<])([^">\n\0]+)')


def configure(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("source", type=Path, help="the OpenCL C file")
    parser.add_argument(
        "-o",
        dest="directory",
        type=Path,
        metavar="DIR",
        help="where to write (default: beside the source)",
    )
    parser.add_argument("--only", choices=_COMPILERS, help="write one of the two formats")
    for flag, dest, metavar, text in (
        ("-D", "macros", "NAME[=VALUE]", "define a macro"),
        ("-I", "includes", "DIR", "search a directory for headers"),
    ):
        parser.add_argument(
            flag, dest=dest, action="append", default=[], metavar=metavar, help=text
        )


def run(args: argparse.Namespace) -> int:
    """Compile, write the files, and print them with the kernels that they hold."""
    if not args.source.is_file():
        raise CommandError(f"{args.source} is not a file")
    if args.source.suffix in (".spv", ".ptx"):
        raise CommandError(f"{args.source} is compiled already; give the OpenCL C source")
    options = [f"-D{macro}" for macro in args.macros if macro]
    options += [f"-I{Path(directory).absolute()}" for directory in args.includes]
    stem = (args.directory or args.source.parent) / args.source.name.removesuffix(".cl")

    # Nothing is written until both have compiled, so that the pair always matches.
    outputs = {}
    for name in [args.only] if args.only else _COMPILERS:
        path = Path(f"{stem}{_COMPILERS[name][0]}")
        try:
            code = _compile(name, args.source, options, path)
            interface = ze.read_interface(code)
        except compiler.CompileError as error:
            raise CommandError(str(error).rstrip()) from None
        except ValueError:
            raise CommandError(f"{args.source} defines no kernel") from None
        outputs[path] = code

    stem.parent.mkdir(parents=True, exist_ok=True)
    for path, code in outputs.items():
        path.write_bytes(code)
        print(f"wrote {path}")
    for name, parameters in interface.kernels.items():
        print(f"kernel {name}({', '.join(map(str, parameters))})")
    if interface.constants:
        print(f"constants {', '.join(map(str, sorted(interface.constants)))}")
    return SUCCESS


def _compile(name: str, source: Path, options: list[str], binary: Path) -> bytes:
    """The code in format `name`, with notes of the files that it is made from."""
    with tempfile.TemporaryDirectory() as folder:
        rule = Path(folder, "rule")
        started = Path(folder).stat().st_ctime_ns
        code = _COMPILERS[name][1](source, [*options, "-MD", "-MT", "rule", "-MF", str(rule)])
        headers = _headers(os.fsdecode(rule.read_bytes()))
        includes = [Path(option[2:]) for option in options if option.startswith("-I")]
        places = {place for file in (source, *headers) for place in _searched(file, includes)}
        found = set(filter(Path.is_file, places))
        notes = _origins.notes(binary, source, headers, sorted(places - found))
        rule.touch()
        for path in (source, *headers, *found):
            if started < path.stat().st_ctime_ns <= rule.stat().st_ctime_ns:
                raise CommandError(f"{path} changed while it was compiled; compile it again")
    if name == "spirv":
        return _seal.sealed(code, notes)
    return code + b"".join(b"// %s\n" % note for note in notes)


def _headers(rule: str) -> list[Path]:
    """The user's headers in clang's rule for make, which begins with a target and the source."""
    words = _MAKE_WORD.findall(rule.replace("\\\n", " "))[2:]
    paths = [Path(_MAKE_ESCAPE.sub(r"\1\2", word)) for word in words]
    own = {compiler.INCLUDE_DIRECTORY.resolve(), compiler.resource_directory().resolve()}
    return [path for path in paths if own.isdisjoint(path.resolve().parents)]


def _searched(file: Path, includes: list[Path]) -> Iterator[Path]:
    """Where clang looks for the headers that `file` names. Its rule has only those it found."""
    for is_next, quote, name in _LOOKUP.findall(file.read_bytes()):
        for folder in [file.parent, *includes] if quote == b'"' else includes:
            path = folder / os.fsdecode(name)
            place = Path(os.path.realpath(path.parent), path.name)
            yield place
            if place.is_file() and not is_next:
                break
