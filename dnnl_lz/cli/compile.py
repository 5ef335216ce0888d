"""Compile an OpenCL C file to NAME.spv, for Intel GPUs and CPUs, and NAME.ptx, for NVIDIA GPUs.

It uses the recipe and the headers of dnnl_lz's own kernels. Engine.load_module and
ze.Module.from_file then pick the file that suits a device.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from .. import toolchain, ze
from ._common import SUCCESS, CommandError

_COMPILERS = {"spirv": (".spv", toolchain.compile_spirv), "ptx": (".ptx", toolchain.compile_ptx)}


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
        suffix, compiler = _COMPILERS[name]
        try:
            code = compiler(args.source, options)
            interface = ze.read_interface(code)
        except toolchain.CompileError as error:
            raise CommandError(str(error).rstrip()) from None
        except ValueError:
            raise CommandError(f"{args.source} defines no kernel") from None
        outputs[Path(f"{stem}{suffix}")] = code

    stem.parent.mkdir(parents=True, exist_ok=True)
    for path, code in outputs.items():
        path.write_bytes(code)
        print(f"wrote {path}")
    for name, parameters in interface.kernels.items():
        print(f"kernel {name}({', '.join(map(str, parameters))})")
    if interface.constants:
        print(f"constants {', '.join(map(str, sorted(interface.constants)))}")
    return SUCCESS
