"""Private copies of the driver, one lenient and one strict, whatever mode the suite runs in."""

import ctypes
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import dnnl_lz as lz
from tests.driver import programs
from tests.driver.headers import CSRC
from tests.driver.raw import Session


@pytest.fixture(scope="session")
def driver_path():
    return Path(lz.__file__).with_name("libze_dnnl_lz.so")


@pytest.fixture(scope="session")
def runtime_environment():
    """The variables that lead a driver outside this environment to the device under test."""
    is_cpu = os.environ["DNNL_LZ_DEVICE"].startswith("cpu")
    return {"DNNL_LZ_BACKENDS": "opencl" if is_cpu else "cuda", "VIRTUAL_ENV": sys.prefix}


@pytest.fixture(scope="session")
def load_driver(driver_path, runtime_environment, tmp_path_factory):
    """Starts a copy of the driver with some more environment variables."""

    def load(folder=None, **variables):
        folder = folder or tmp_path_factory.mktemp("driver")
        folder.mkdir(parents=True, exist_ok=True)
        library = ctypes.CDLL(shutil.copy(driver_path, folder))
        library.dnnlLzGetBackendReport.restype = ctypes.c_char_p
        with pytest.MonkeyPatch.context() as patch:
            for name, value in {**runtime_environment, **variables}.items():
                patch.setenv(name, value)
            library.status = library.zeInit(0)
        library.report = library.dnnlLzGetBackendReport().decode()
        return library

    return load


@pytest.fixture(scope="session")
def _libraries(load_driver):
    return {mode: load_driver(DNNL_LZ_STRICT=mode) for mode in "01"}


def _session(library):
    assert library.status == 0, library.report
    with Session(library, int(os.environ["DNNL_LZ_DEVICE"].partition(":")[2] or 0)) as session:
        yield session


@pytest.fixture
def lenient(_libraries):
    yield from _session(_libraries["0"])


@pytest.fixture
def strict(_libraries):
    yield from _session(_libraries["1"])


@pytest.fixture(params=["lenient", "strict"])
def ze(request):
    """A session in each mode: correct programs must behave alike in both."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Runs read_module.c, built with sanitizers, on a file or on PTX text."""
    folder = tmp_path_factory.mktemp("readers")
    names = ("ptx*.c", "spirv*.c", "signature.c", "support.c")
    sources = [path for name in names for path in sorted((CSRC / "driver").glob(name))]
    sanitizers = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
    main = Path(__file__).with_name("read_module.c")
    program = programs.build(folder / "read_module", main, *sources, *sanitizers)

    def read_module(module, *options):
        if isinstance(module, str):
            (folder / "module.ptx").write_text(module)
            module = folder / "module.ptx"
        return programs.run(program, module, *options, environment={"PATH": os.environ["PATH"]})

    return read_module


@pytest.fixture
def rng():
    return np.random.default_rng(0)
