"""The choice among several drivers, some of which fail."""

import os

import pytest

from tests.ze.support import build_mock_drivers, run_python

pytestmark = pytest.mark.skipif(
    not os.environ["DNNL_LZ_DEVICE"].startswith("cpu"), reason="it needs the CPU's runtime"
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    library = build_mock_drivers(tmp_path_factory.mktemp("drivers"))

    def run_script(letters, script):
        with pytest.MonkeyPatch.context() as patch:
            for name in ("ZE_ENABLE_ALT_DRIVERS", "DNNL_LZ_DEVICE"):
                patch.delenv(name, raising=False)
            done = run_python(
                script, DNNL_LZ_LOADER=str(library), MOCK_DRIVERS=letters, DNNL_LZ_BACKENDS="opencl"
            )
        return done.stdout, done.stderr

    return run_script


@pytest.mark.parametrize(
    ("letters", "chosen"), [("ni", "i"), ("Nxbi", "i"), ("id", "d"), ("dNi", "d")]
)
def test_the_best_gpu_is_chosen_whatever_else_fails(run, letters, chosen):
    script = "print(ze.find_device().name, ze.find_device('gpu').name)"
    assert run(letters, script) == (f"mock {chosen} mock {chosen}\n", "")


def test_an_npu_is_never_chosen(run):
    printed, errors = run("nN", "print(lz.Engine().device.type); lz.Engine(ze.devices('npu')[0])")
    assert printed == "cpu\n"
    assert "Warning" not in errors
    assert "mock N cannot be used: the primitives run on GPUs and CPUs only" in errors


@pytest.mark.parametrize(("letters", "name"), [("b", "mock b (gpu)"), ("x", "driver 0")])
def test_the_cpu_does_not_stand_in_for_a_gpu_without_a_word(run, letters, name):
    printed, errors = run(letters, "print(lz.Engine().device.type)")
    assert printed == "cpu\n"
    assert f"RuntimeWarning: the CPU is used, as {name} is left out: zeDevice" in errors


def test_info_says_why_each_is_left_out(run):
    printed, _ = run("nxbi", "from dnnl_lz.cli import main; main(['info'])")
    unsupported = "zeDeviceGetModuleProperties failed with ZE_RESULT_ERROR_UNSUPPORTED_FEATURE"
    assert "gpu:0  mock i" in printed
    assert f"mock n (npu) is left out: {unsupported}" in printed
    assert f"mock b (gpu) is left out: {unsupported}" in printed
    assert "driver 1 is left out: zeDeviceGet failed" in printed
