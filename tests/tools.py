"""Outside tools: a test skips without one, or fails if DNNL_LZ_TEST_REQUIRE_TOOLS=1."""

import importlib
import importlib.util
import os
import shutil
from pathlib import Path

import pytest

from dnnl_lz._kernels import compiler, linking


def missing(reason):
    """End the test, or the module being collected, because an outside tool is absent."""
    if os.environ.get("DNNL_LZ_TEST_REQUIRE_TOOLS") == "1":
        pytest.fail(f"{reason}, and DNNL_LZ_TEST_REQUIRE_TOOLS=1", pytrace=False)
    pytest.skip(reason, allow_module_level=True)


def require_program(name):
    """The path of the program `name` on PATH."""
    return shutil.which(name) or missing(f"{name} is not on PATH")


def require_clang():
    """The path of the compiler of kernels."""
    try:
        return compiler.find_clang()
    except compiler.CompileError as error:
        missing(str(error))


def require_libclc():
    """The path of the built-in functions that users' kernels link on NVIDIA GPUs."""
    require_clang()
    return linking.find_libclc() or missing("libclc is not installed")


def require_module(name):
    """The Python module `name`, imported."""
    if importlib.util.find_spec(name) is None:
        missing(f"the Python package {name} is not installed")
    return importlib.import_module(name)


def require_path(variable, what):
    """The file or directory, holding `what`, that the environment variable names."""
    value = os.environ.get(variable)
    if not value or not Path(value).exists():
        missing(f"{variable} does not name {what}")
    return Path(value)
