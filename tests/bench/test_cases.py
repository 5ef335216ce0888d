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


@pytest.mark.parametrize(("device_type", "count"), [("gpu", 1467), ("cpu", 1124)])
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
        (["--dtype", "int8"], "no case in the chosen layouts and types"),
        (["--suite", "matrix", "--seed", "0"], "--seed needs --suite matrix-random"),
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


@pytest.mark.parametrize(
    ("pattern", "dtype", "nbytes", "flops"),
    [
        ("cube 1024", "bf16", 6 * 1024**2, 2 * 1024**3),
        ("cube 1024", "int8", 6 * 1024**2, 2 * 1024**3),
        ("4bit 1x4096x4096", "f16", 4096 * (2 + 2048 + 32 * 4 + 2), 2 * 4096**2),
        ("batched", "f32", 4 * 384 * 197 * (64 + 64 + 197), 2 * 384 * 197 * 64 * 197),
    ],
)
def test_what_a_product_counts(pattern, dtype, nbytes, flops):
    (case,) = chosen(pattern, "--suite", "matrix", "--dtype", dtype)
    assert (case.nbytes, case.footprint, case.flops) == (nbytes, nbytes, flops)


@pytest.mark.parametrize(
    ("instructions", "types"),
    [
        ({"avx2"}, {"f32"}),
        ({"avx512", "avx512_vnni"}, {"f32", "int8"}),
        ({"avx512_bf16"}, {"f32", "bf16"}),
        ({"amx"}, {"f32", "bf16", "int8"}),
    ],
)
def test_a_cpu_multiplies_in_the_types_that_it_has_instructions_for(instructions, types):
    def types_of(suite):
        return {case.dtype for case in cases.select("cpu", suite=suite, instructions=instructions)}

    assert types_of("matrix") == types_of("matrix-random") == types
    assert types_of("standard") == {"f32"}


def test_a_cpu_cuts_the_tokens_of_a_product_but_not_a_few_rows():
    shapes = {case.shape for case in cases.select("cpu", suite="matrix")}
    assert {(1024, 768, 2304), (768, 2048, 3072), (48, 197, 64, 197), (16, 4096, 4096)} <= shapes
    assert max(map(max, shapes)) == 11008
    assert (8192, 8192, 8192) not in shapes


def test_a_seed_always_draws_the_same_products():
    def drawn(*seed):
        return chosen("--suite", "matrix-random", "--dtype", "f32", *seed)

    assert drawn() == drawn("--seed", "0")
    assert drawn()[-1].label == "matmul-random-nn 13137x4556x224"
    assert not {*drawn()} & {*drawn("--seed", "1")}


@pytest.mark.parametrize("seed", range(5))
def test_random_products_span_the_sizes(seed):
    drawn = cases.select("gpu", suite="matrix-random", types=["f32"], seed=seed)
    assert len(drawn) == 36
    assert 64 << 10 <= drawn[0].nbytes < 100 << 10
    assert 200 << 20 < drawn[-1].nbytes < 257 << 20
    assert any(case.shape[-1] % 2 for case in drawn)


@pytest.mark.parametrize(
    ("times", "rotation"),
    [([0.01], (32, 32)), ([1.0, 0.01], (32, 32)), ([0.5, 0.5], (3, 3)), ([60.0], (1, 1))],
)
def test_only_a_very_slow_call_gets_fewer_sets(monkeypatch, times, rotation):
    monkeypatch.undo()
    monkeypatch.setattr(method, "host_sample", lambda call: call())
    assert method.rotation_for(iter(times).__next__, 8 << 20, "cpu") == method.Rotation(*rotation)


def test_a_gpus_batch_is_cut_short_whatever_its_first_call_took(monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(method, "host_sample", lambda call: call())
    for second, rotation in ((1e-5, (32, 256)), (0.004, (7, 7))):
        found = method.rotation_for(iter([5.0, second]).__next__, 8 << 20, "gpu")
        assert found == method.Rotation(*rotation)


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


@pytest.mark.parametrize(
    ("pattern", "elements", "flops"),
    [
        ("vit*forward", 128 * (3 * 224**2 + 768 * 196) + 768**2, 2 * 128 * 196 * 768**2),
        ("-up-*weights", 16 * 3 * 128**3 + 128 * 256, 2 * 16 * 128**3 * 256),
        ("1x1-256-fused 1x", (64 + 512) * 56**2 + 65 * 256, 2 * 56**2 * 64 * 256),
        ("next*-96-*data", 96 * (256 * 56**2 + 49), 2 * 128 * 96 * 56**2 * 49),
    ],
)
def test_what_a_convolution_counts(pattern, elements, flops):
    (case,) = chosen(f"conv*{pattern}", "--suite", "convolution", "--layout", "nhwc")
    assert (case.nbytes, case.flops) == (2 * elements, flops)


def test_resnet_50_has_23_distinct_layers():
    assert len(chosen("resnet*forward 128x", "--suite", "convolution", "--layout", "nhwc")) == 23


def test_the_parts_of_a_suite_make_it_up_whatever_else_is_chosen():
    parts = [chosen("--suite", "convolution", "--part", f"{n}/4") for n in (1, 2, 3, 4)]
    whole = chosen("--suite", "convolution")
    assert {case for part in parts for case in part} == {*whole}
    assert sum(map(len, parts)) == len(whole) < 6 * min(map(len, parts))
    assert {*chosen("depthwise", "--suite", "convolution", "--part", "2/4")} < {*parts[1]}
