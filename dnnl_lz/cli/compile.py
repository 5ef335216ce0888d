"""Compile an OpenCL C file to NAME.spv, for Intel GPUs and CPUs, and NAME.ptx, for NVIDIA GPUs.

Engine.load_module and ze.Module.from_file then pick the file that suits a device, and refuse it
once the source or a header has changed. If only the PTX fails, NAME.spv is still written.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from .. import ze
from .._kernels import user_code
from .._kernels.compiler import CompileError
from ..ze import _origins, _seal
from ._common import SUCCESS, CommandError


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
    parser.add_argument("--only", choices=user_code.SUFFIXES, help="write one of the two formats")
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
    stem = (args.directory or args.source.parent) / args.source.name.removesuffix(".cl")

    written = None
    for format in [args.only] if args.only else user_code.SUFFIXES:
        path = Path(f"{stem}{user_code.SUFFIXES[format]}")
        try:
            code = _compile(args, format, path)
        except CompileError as error:
            message = str(error).rstrip()
            if written:
                # One from an earlier run would not match the file that is new.
                path.unlink(missing_ok=True)
                message += f"\nThere is no {path}; pass --only spirv if you need none"
            raise CommandError(message) from None
        stem.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(code)
        print(f"wrote {path}", flush=True)
        written = path

    interface = ze.read_interface(code)
    for name, parameters in interface.kernels.items():
        print(f"kernel {name}({', '.join(map(str, parameters))})")
    if interface.constants:
        print(f"constants {', '.join(map(str, sorted(interface.constants)))}")
    return SUCCESS


def _compile(args: argparse.Namespace, format: str, binary: Path) -> bytes:
    """The code in `format`, with notes of the files that it is made from."""
    macros, includes = list(filter(None, args.macros)), list(map(Path, args.includes))
    code, digests = user_code.compile_file(args.source, format, macros, includes)
    code = user_code.with_notes(code, _origins.notes(binary, digests))
    return _seal.sealed(code) if format == "spirv" else code
