"""Descriptors, post-ops, tensors and benchmark results that an earlier version saved."""

import json
import pickle
from pathlib import Path

import numpy as np

from dnnl_lz import MemoryDesc, post_ops
from dnnl_lz.bench import cases
from dnnl_lz.bench.results import Run
from dnnl_lz.cli import main

FOLDER = Path(__file__).parent / "stored"
BENCHMARK = FOLDER / "bench_0.1.0.json"


def stored(kind):
    path = FOLDER / "descriptors_0.1.0.pickle"
    return pickle.loads(path.read_bytes())[kind]


def test_descriptors():
    assert stored("descriptors") == [
        MemoryDesc((2, 3, 4, 5), "f32"),
        MemoryDesc((2, 3, 4, 5), "bf16", "nhwc"),
        MemoryDesc((2, 20, 4, 5), "s8", "nChw16c"),
        MemoryDesc((3, 4), "f16", strides=(10, 2)),
        MemoryDesc((), "s32"),
    ]


def test_post_ops_keep_the_parameters_that_they_had_by_default():
    assert stored("post_ops") == [
        *[post_ops.Eltwise(name, 0.0, 0.0) for name in ("relu", "elu", "swish", "hardswish")],
        post_ops.Eltwise("clip", -1.0, 6.0),
        post_ops.Binary("mul", MemoryDesc((1, 3, 1, 1), "f32")),
        post_ops.Sum(1.0, 0),
        post_ops.Sum(0.5, 3),
    ]


def test_memories(engine):
    loaded = pickle.loads((FOLDER / "memories_0.1.0.pickle").read_bytes())
    assert [(memory.desc, memory.kind) for memory in loaded] == [
        (MemoryDesc((2, 3, 1, 2), "f32"), "device"),
        (MemoryDesc((2, 3, 1, 2), "bf16", "nhwc"), "host"),
        (MemoryDesc((2, 3, 1, 2), "s8", "nChw8c"), "shared"),
        (MemoryDesc((3, 3), "s4", "ba"), "device"),
        (MemoryDesc((4,), "e4m3"), "device"),
        (MemoryDesc((), "s64"), "device"),
        (MemoryDesc((0, 3), "bool"), "device"),
    ]
    for memory in loaded:
        assert memory.numpy().astype(np.float32).ravel().tolist() == [*range(-4, memory.size - 4)]


def test_a_benchmark_is_reported_and_saved_again_as_it_was(tmp_path, capsys):
    again = tmp_path / "again.json"
    assert main(["bench", "--load", str(BENCHMARK), "--details", "--json", str(again)]) == 0
    report = " ".join(capsys.readouterr().out.split())
    assert "sum-2 1x256x56x56 f32 nhwc 919.9 us 10.5 95% 0.00% 7.7x cpu:one_pass" in report
    assert "primitive append, µs 0.9411" in report
    assert json.loads(again.read_bytes()) == json.loads(BENCHMARK.read_bytes())


def test_a_benchmarks_results_still_name_their_cases():
    known = {(case.label, case.variant, case.nbytes) for case in cases.select("cpu", batch=1)}
    saved = {(each.label, each.variant, each.nbytes) for each in Run.load(BENCHMARK).results}
    assert len(saved & known) == 3
