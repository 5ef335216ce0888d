"""An OpenCL runtime need not be safe where the driver lets threads build at once."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import dnnl_lz as lz
from dnnl_lz._kernels import manifest

# Without the driver's lock, PoCL fails about one build in thirty.
BUILDS = 100


@pytest.mark.long
def test_modules_that_are_built_at_once_keep_their_constants(engine):
    if engine.device.type != "cpu":
        pytest.skip("it is about the CPU's runtimes")
    code = manifest.binary("sum", engine.target, wide=True).path.read_bytes()
    declared = lz.ze.Module(engine.context, engine.device, code).interface.constants
    constants = dict.fromkeys(declared, 0)

    def build(_):
        module = lz.ze.Module(engine.context, engine.device, code, constants=constants)
        return module.kernel("sum").name

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(build, range(BUILDS))) == ["sum"] * BUILDS
