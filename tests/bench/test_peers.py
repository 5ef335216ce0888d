"""The peers compute what the cases describe, which also holds the references to their word."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

from benchmarks.peers import onednn
from dnnl_lz._reference import WrongResult
from dnnl_lz.bench.results import Run
from tests.bench.samples import (
    case_id,
    small_attention,
    small_cases,
    small_convolutions,
    small_networks,
    small_products,
)
from tests.tools import require_module, require_path

pytestmark = [pytest.mark.differential, pytest.mark.quick]

ROOT = Path(__file__).parents[2]
CASES = [
    *small_cases(layouts=["nchw", "nhwc"]),
    *small_cases(suite="networks"),
    *small_products(),
    *small_convolutions(),
    *small_attention(),
    *small_networks(),
]


@pytest.fixture(scope="module")
def pytorch():
    torch = require_module("torch")
    threads = torch.get_num_threads()
    # On tensors this small, more threads would only spin.
    torch.set_num_threads(1)
    yield require_module("benchmarks.peers.pytorch")
    torch.set_num_threads(threads)


def run_peer(tmp_path, module, *arguments):
    path = tmp_path / "peer.json"
    command = [sys.executable, "-m", module, "--batch", "1", "--json", path, *arguments]
    # On a busy machine, threads that spin for each other make every call take a time slice.
    subprocess.run(command, cwd=ROOT, env=os.environ | {"OMP_WAIT_POLICY": "passive"}, check=True)
    return Run.load(path)


def work_for(case):
    return case.operation.pytorch(require_module("torch"), case)


def scaled(function, factor):
    def near_miss(inputs):
        outputs = function(inputs)
        return (outputs[0] if isinstance(outputs, tuple) else outputs) * factor

    return near_miss


@pytest.mark.parametrize("case", CASES, ids=case_id)
def test_pytorch_passes_the_check_and_a_near_miss_does_not(pytorch, case):
    work = work_for(case)
    factor = 1.01 if case.dst.itemsize == 4 else 1.25
    for function in filter(None, (work.function, work.for_compiler)):
        pytorch.check(case, replace(work, function=function), "cpu")
        with pytest.raises(WrongResult):
            pytorch.check(case, replace(work, function=scaled(function, factor)), "cpu")


@pytest.mark.parametrize(
    ("suite", "pattern", "forward"),
    [("standard", "norm-backward", "function"), ("networks", "layer-norm-backward", "prepare")],
)
def test_a_backward_case_runs_no_forward_in_its_timed_calls(pytorch, suite, pattern, forward):
    (case,) = small_cases(suite=suite, patterns=[pattern], layouts=["nchw"])
    work = work_for(case)
    counted = mock.Mock(wraps=getattr(work, forward))
    assert pytorch.seconds(case, replace(work, **{forward: counted}), "cpu") > 0
    assert counted.call_count == 2


@pytest.mark.long
@pytest.mark.parametrize("case", small_products(), ids=case_id)
def test_pytorchs_compiler_traces_each_product_whole(pytorch, case):
    torch, work = require_module("torch"), work_for(case)
    torch.compiler.reset()
    traced = torch.compile(work.function, dynamic=False, fullgraph=True, backend="eager")
    pytorch.check(case, replace(work, function=traced), "cpu")


@pytest.mark.long
def test_the_pytorch_runner_reports_what_it_had_no_time_to_compile(pytorch, tmp_path):
    options = ["--device", "cpu", "--compile", "--compile-seconds", "0", "--layout", "nhwc"]
    eager, compiled = run_peer(tmp_path, "benchmarks.run_pytorch", "sum-2", *options).results
    assert (eager.library, eager.label, eager.error) == ("PyTorch eager", "sum-2 1x256x56x56", None)
    assert "--compile-seconds" in compiled.error


def test_the_onednn_runner(tmp_path):
    require_path("DNNL_LZ_ONEDNN", "oneDNN's library")
    run = run_peer(tmp_path, "benchmarks.run_onednn", "norm*x7x7", "--layout", "nhwc")
    assert [result.error for result in run.results] == [None] * 4


def test_onednn_passes_the_check_on_the_networks_cases_and_the_products():
    require_path("DNNL_LZ_ONEDNN", "oneDNN's library")
    # oneDNN 3.13's RMS gradient keeps layer norm's centring term, and rightly fails the check.
    script = """
from benchmarks import run_onednn
from tests.bench.samples import small_cases, small_convolutions, small_networks, small_products
run_onednn.method._MAX_SETS = run_onednn.method._MAX_CALLS = 1
with_products = small_products() + small_convolutions() + small_networks()
for case in small_cases(suite="networks") + with_products:
    if case.name != "rms-norm-backward":
        print(run_onednn._measure(case).seconds)
"""
    environment = os.environ | onednn.process_environment() | {"OMP_NUM_THREADS": "1"}
    times = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=environment)
    count = len(small_cases(suite="networks") + small_products() + small_convolutions())
    count += len(small_networks())
    assert sum(float(time) > 0 for time in times.split()) == count - 1


@pytest.mark.long
@pytest.mark.usefixtures("pytorch")
def test_the_libraries_take_turns(tmp_path):
    require_path("DNNL_LZ_ONEDNN", "oneDNN's library")
    options = "--batch", "1", "--rounds", "1", "global-avg-pool-forward*2048"
    subprocess.run(
        [sys.executable, "-m", "benchmarks.run_in_turns", tmp_path, *options], cwd=ROOT, check=True
    )
    ours, *peers = (Run.load(path).results for path in sorted(tmp_path.glob("*.json")))
    assert [result.copy_bandwidth > 0 for result in ours] == [True] * 3
    assert [sum(result.seconds > 0 for result in peer) for peer in peers] == [3, 2]


def test_a_gpu_times_only_the_back_ends_that_take_a_case(pytorch, monkeypatch):
    """A CPU stands in, which has flash attention alone."""
    check = pytorch.check
    monkeypatch.setattr(pytorch, "check", lambda case, work, _: check(case, work, "cpu"))
    case = next(case for case in small_attention() if "decode" in case.name)
    work = work_for(case)
    usable = pytorch.usable(case, work, "cuda")
    assert [own.function.args for own in usable] == [("FLASH",)] * 2
    with pytest.raises(RuntimeError):
        pytorch.usable(case, replace(work, on_a_gpu=work.on_a_gpu[:1]), "cuda")
