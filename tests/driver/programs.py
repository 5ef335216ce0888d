"""Building and running C programs."""

import os
import subprocess

from tests.driver.headers import CSRC
from tests.tools import missing, require_program

_SANITIZER_VARIABLES = ("LD_PRELOAD", "ASAN_OPTIONS", "UBSAN_OPTIONS")


def run(*command, source=None, environment=None):
    """Runs an outside program, without the sanitizers that the suite may be running under."""
    if environment is None:
        environment = {k: v for k, v in os.environ.items() if k not in _SANITIZER_VARIABLES}
    return subprocess.run(
        command, input=source, capture_output=True, text=True, env=environment, timeout=120
    )


def build(output, *arguments, source=None):
    """Compiles files, or `source`, into the program `output`."""
    inputs = [] if source is None else ["-x", "c", "-"]
    flags = ["-Wall", "-Werror", "-D_GNU_SOURCE", f"-I{CSRC}", "-o", output]
    done = run(require_program("gcc"), *flags, *inputs, *arguments, source=source)
    assert done.returncode == 0, done.stderr
    return output


def require_header(name, package):
    if run(require_program("gcc"), "-E", "-x", "c", "-", source=f"#include <{name}>").returncode:
        missing(f"{name} is not installed; it is in {package}")
