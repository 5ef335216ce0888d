import argparse
import subprocess
import sys
from pathlib import Path

import pytest

from dnnl_lz._timing import method
from dnnl_lz.bench import cases, options
from dnnl_lz.bench.results import Run

TENSOR = 256 * 64 * 112 * 112 * 4


def chosen(*arguments, device_type="gpu"):
    parser = argparse.ArgumentParser()
    options.add_case_options(parser)
    return options.chosen_cases(parser.parse_args(arguments), device_type)


def only(pattern, device_type="gpu", dtype="f32"):
    (case,) = chosen(pattern, "--dtype", dtype, "--layout", "nchw", device_type=device_type)
    return case


@pytest.mark.parametrize(("device_type", "count"), [("gpu", 436), ("cpu", 280)])
def test_every_case_is_listed_once(device_type, count):
    listed = chosen(*(f"--suite={suite}" for suite in cases.SUITES), device_type=device_type)
    assert len({(case.label, case.variant) for case in listed}) == len(listed) == count


def test_the_default_is_every_layer_of_a_real_network():
    assert chosen() == cases.select("gpu") + cases.select("gpu", suite="networks")
    assert chosen("softmax") == cases.select("gpu", suite="networks", patterns=["softmax"]) != []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["softmax", "--suite", "odd"], "no case matches 'softmax'"),
        (["--suite", "networks", "--layout", "nChw16c"], "no case in the chosen layouts"),
    ],
)
def test_choosing_no_case_is_an_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        chosen(*arguments)


@pytest.mark.parametrize(("device_type", "low", "high"), [("gpu", 200, 550), ("cpu", 50, 135)])
def test_the_networks_tensors_are_far_larger_than_a_cache(device_type, low, high):
    for case in cases.select(device_type, suite="networks"):
        assert low <= max(case.src.nbytes, case.dst.nbytes) / 1e6 <= high, case.label


def test_the_odd_suite_has_no_even_extent():
    assert all(n % 2 for case in cases.select("gpu", suite="odd") for n in case.shape[1:])


@pytest.mark.parametrize(
    ("pattern", "nbytes"),
    [
        ("lrn-forward*55", 2 * 256 * 96 * 55 * 55 * 4),
        ("lrn-backward*55", 3 * 256 * 96 * 55 * 55 * 4),
        ("norm-inference*112", 2 * TENSOR),
        ("norm-training*112", 3 * TENSOR),
        ("add-relu*112", 4 * TENSOR + TENSOR // 32),
        ("batch-norm-backward*112", 5 * TENSOR),
        ("max-pool-3x3-forward", TENSOR + TENSOR // 4),
        ("max-pool-3x3-backward", TENSOR + TENSOR // 4 + TENSOR // 16),
        ("2x2x2", 16 * 64 * (64**3 + 32**3) * 4),
        ("global-avg-pool-backward*x7x7", 256 * 2048 * 50 * 4),
        ("reduce-sum-c", 256 * 145 * 56 * 56 * 4),
        ("sum-4", 5 * TENSOR),
        ("to-bf16", TENSOR + TENSOR // 2),
        ("gelu-erf-forward", 2 * 64 * 512 * 3072 * 4),
        ("gelu-erf-backward", 3 * 64 * 512 * 3072 * 4),
        ("softmax-masked", 2 * 32 * 12 * 512 * 512 * 4),
        ("log-softmax-backward*32000", 3 * 32 * 128 * 32000 * 4),
        ("layer-norm-backward*768", 3 * 256 * 512 * 768 * 4),
        ("binary-add-bias", 2 * 256 * 512 * 768 * 4),
        ("binary-add ", 3 * 256 * 512 * 768 * 4),
        ("group-norm-swish", 3 * 96 * 320 * 64 * 64 * 4),
        ("group-norm-backward*320", 5 * 96 * 320 * 64 * 64 * 4),
        ("nearest-backward", 5 * 48 * 640 * 32 * 32 * 4),
        ("concat", 4 * 16 * 64 * 256 * 256 * 4),
        ("prelu-backward", 3 * TENSOR // 2),
        ("shuffle-backward", 2 * 1280 * 116 * 28 * 28 * 4),
    ],
)
def test_bytes_counted(pattern, nbytes):
    assert only(pattern).nbytes == nbytes


def test_bytes_follow_the_type_and_the_device():
    assert only("sum-2", dtype="bf16").nbytes == 3 * TENSOR // 2
    assert only("sum-2", "cpu").nbytes == 3 * TENSOR // 8


@pytest.mark.parametrize("device_type", ["cpu", "gpu"])
def test_no_case_returns_to_its_tensors_before_the_cache_has_turned_over(device_type, monkeypatch):
    monkeypatch.undo()
    for case in chosen(device_type=device_type) + cases.select(device_type, suite="odd"):
        rotation = method.rotation(case.footprint, device_type)
        assert rotation.sets * case.footprint >= method.ROTATION_BYTES
        assert rotation.calls >= rotation.sets and rotation.calls % rotation.sets == 0


def test_the_time_is_the_median_after_a_warm_up(monkeypatch):
    monkeypatch.setattr(method, "SAMPLES", 3)
    samples = iter([0.4, 0.1, 0.3, 0.02])
    assert method.median_seconds(lambda: next(samples), calls=10) == pytest.approx(0.01)


@pytest.mark.parametrize(
    ("suite", "folder"), [("standard", "h100"), ("networks", "h100-networks"), ("odd", "h100-odd")]
)
def test_the_families_layers_come_in_the_order_of_the_saved_results(suite, folder):
    run = Run.load(Path(__file__).parents[2] / "benchmarks/results" / folder / "dnnl_lz.json")
    saved = [(result.label, result.variant) for result in run.results]
    listed = [(case.label, case.variant) for case in cases.select("gpu", suite=suite)]
    assert [case for case in listed if case in saved] == saved


def test_the_descriptions_import_no_peer():
    script = "import sys, dnnl_lz.bench.cases; assert not {'torch', 'benchmarks'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", script], check=True)
