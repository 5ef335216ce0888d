"""The ``dnnl-lz`` command.

Each subcommand is a module with ``configure(parser)``, which declares its arguments, and
``run(args)``, which returns the exit status. The module's docstring is its description.
"""

from __future__ import annotations

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence

from .. import __version__, ze
from ._common import FAILURE, NO_DEVICE, CommandError

__all__ = ["main"]

# Each command's module is named after it, with "_" for "-".
_COMMANDS = {
    "info": "list the drivers and devices",
    "demo": "run five primitives on an image or an array, check them and time them",
    "run": "run an ONNX model, and show its outputs, its time and its slowest layers",
    "check": "compare every primitive with float64, and print a report",
    "bench": "measure the primitives against the device's copy bandwidth",
    "profile": "run a program or a Python script and report where its time goes",
    "compile": "compile an OpenCL C file for every kind of device",
    "driver-path": "print the path of the portable Level Zero driver",
}

# Shells report death by a signal as this plus the signal's number.
_SIGNAL_STATUS = 128


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv`, or the process's own, and return the exit status."""
    try:
        try:
            return _dispatch(list(sys.argv[1:] if argv is None else argv))
        finally:
            _flush_output()
    except BrokenPipeError:
        return _SIGNAL_STATUS + signal.SIGPIPE
    except KeyboardInterrupt:
        print("dnnl-lz: interrupted", file=sys.stderr)
        return _SIGNAL_STATUS + signal.SIGINT
    except CommandError as error:
        return _report(error, error.status)
    except ze.NoDeviceError as error:
        return _report(error, NO_DEVICE)
    except (OSError, MemoryError, ze.ZeError) as error:
        return _report(error, FAILURE)


def _dispatch(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="dnnl-lz", description="oneDNN's deep-learning primitives on Level Zero."
    )
    parser.add_argument("--version", action="version", version=f"dnnl-lz {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        # Only the chosen command is imported, so that none pays for the others' imports.
        if argv[:1] == [name]:
            module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
            command.description = module.__doc__
            command.set_defaults(run=module.run)
            module.configure(command)
    args = parser.parse_args(argv)
    return int(args.run(args))


def _report(error: BaseException, status: int) -> int:
    print(f"dnnl-lz: error: {str(error) or type(error).__name__}", file=sys.stderr)
    return status


def _flush_output() -> None:
    try:
        print(end="", flush=True)
    except OSError:
        # Otherwise the interpreter's own last flush would fail again, and noisily.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise
