"""Running a Python script or module as `__main__` of a child process, which records itself."""

from __future__ import annotations

import atexit
import builtins
import os
import runpy
import subprocess
import sys
import types
from pathlib import Path

from ..profiler._capture_files import StoringProfiler
from ..profiler._traced import TracingProfiler


def command_line(script: Path | None, command: list[str], profile: TracingProfiler) -> list[str]:
    """What runs `script`, or else the module `command[0]`, for the running `profile`.

    It needs no tracer, which would record dnnl_lz's calls a second time, but its children do.
    """
    setting = script and str(script), str(profile.folder), profile.max_records, profile.environment
    start = f"import sys; sys.path[:] = {sys.path!a}; from {__name__} import main; main{setting!a}"
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    is_unbuffered = getattr(sys.__stdout__, "write_through", False)
    return [sys.executable, *flags, *["-u"] * is_unbuffered, "-c", start, *command]


def main(script: str | None, folder: str, max_records: int, environment: dict[str, str]) -> None:
    """The child's side of `command_line`."""
    profile = StoringProfiler(Path(folder), max_records)
    profile.start()
    # It runs last, so that the script's threads and exit handlers are covered too.
    atexit.register(profile.stop)
    os.environ.update(environment)
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __annotations__={})
    try:
        if script is None:
            _run_module()
        else:
            _run_file(Path(script), module)
    except SystemExit:
        raise
    except BaseException as error:
        # The traceback starts in the script, as it does without the profiler.
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        # The interpreter then ends as it would have, which is by SIGINT after Ctrl-C.
        sys.excepthook = lambda *_: None
        raise


def _run_file(script: Path, module: types.ModuleType) -> None:
    """As ``python script ARGS``."""
    del sys.argv[0]
    module.__file__ = str(script)
    _search_first(script.resolve().parent)
    exec(compile(script.read_bytes(), script, "exec", dont_inherit=True), vars(module))


def _run_module() -> None:
    """As ``python -m module ARGS``, by the function that the interpreter calls for that."""
    sys.argv[0], name = "-m", sys.argv.pop(1)
    _search_first(Path.cwd())
    runpy._run_module_as_main(name)  # type: ignore[attr-defined]


def _search_first(folder: Path) -> None:
    """Put `folder` where Python would have put it on `sys.path`."""
    if not sys.flags.safe_path:
        sys.path[0] = str(folder)
