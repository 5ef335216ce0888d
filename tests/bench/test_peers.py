"""The peers compute what the cases describe, which also holds the references to their word."""

import subprocess
import sys
from pathlib import Path

import pytest

from dnnl_lz.bench import reference
from dnnl_lz.bench.results import Run
from tests.bench.samples import case_id, small_cases
from tests.tools import require_module, require_path

pytestmark = pytest.mark.differential


@pytest.fixture(scope="module")
def pytorch():
    require_module("torch")
    return require_module("benchmarks.peers.pytorch")


def run_peer(tmp_path, module, *arguments):
    path = tmp_path / "peer.json"
    command = [sys.executable, "-m", module, "--batch", "1", "--json", path, *arguments]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    return Run.load(path)


@pytest.mark.parametrize("case", small_cases(layouts=["nchw", "nhwc"]), ids=case_id)
def test_pytorch_passes_the_check_and_a_near_miss_does_not(pytorch, case):
    function = pytorch.forward_function(case)
    pytorch.check(case, function, "cpu")
    factor = 1.01 if case.dst_dtype == "f32" else 1.25
    with pytest.raises(reference.WrongResult):
        pytorch.check(case, lambda inputs: function(inputs) * factor, "cpu")


def test_a_backward_case_runs_no_forward_in_its_timed_calls(pytorch):
    (case,) = small_cases(patterns=["norm-backward"], layouts=["nchw"])
    function, forwards = pytorch.forward_function(case), []

    def counted(inputs):
        forwards.append(inputs)
        return function(inputs)

    assert pytorch.seconds(case, counted, "cpu") > 0
    assert len(forwards) == 2


def test_the_pytorch_runner_reports_what_it_had_no_time_to_compile(pytorch, tmp_path):
    options = ["--device", "cpu", "--compile", "--compile-seconds", "0", "--layout", "nhwc"]
    eager, compiled = run_peer(tmp_path, "benchmarks.run_pytorch", "sum-2", *options).results
    assert (eager.library, eager.label, eager.error) == ("PyTorch eager", "sum-2 1x256x56x56", None)
    assert "--compile-seconds" in compiled.error


def test_the_onednn_runner(tmp_path):
    require_path("DNNL_LZ_ONEDNN", "oneDNN's library")
    run = run_peer(tmp_path, "benchmarks.run_onednn", "norm*x7x7", "--layout", "nhwc")
    assert [result.error for result in run.results] == [None] * 4
