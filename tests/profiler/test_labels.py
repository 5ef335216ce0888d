"""What a row says of a primitive: its variant, its arithmetic and its layer."""

import csv
import json

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import MemoryDesc, post_ops
from dnnl_lz._graph import ir, ops
from dnnl_lz._graph.launches import Arguments
from dnnl_lz._graph.player import Player
from dnnl_lz._graph.program import Program
from dnnl_lz._graph.store import Store
from dnnl_lz._runtime.notes import Origin
from dnnl_lz._timing import device as timing
from dnnl_lz.profiler import _records
from dnnl_lz.profiler._operations import Operation, Tensor, _arithmetic, describe_launch
from dnnl_lz.profiler._summary import Summary
from dnnl_lz.profiler._text import problem
from dnnl_lz.profiler._totals import totals
from tests.profiler.script import Script
from tests.profiler.support import AWKWARD_NAMES, PEAK_TFLOP_PER_S, profiler

TARGET = lz.Target.named("sm_80", 108)


def f32(*shape):
    return MemoryDesc(shape, "f32")


IMAGE = f32(2, 4, 8, 8)


@pytest.mark.parametrize(
    ("kind", "arguments", "options", "variant"),
    [
        ("BatchNormForward", (), {"eps": 0.1, "training": False}, ""),
        ("BatchNormForward", (), {"use_scale": True, "fuse_relu": True}, "+relu scale"),
        ("BatchNormForward", (), {"fuse_relu": True, "fuse_add_relu": True}, "+add+relu"),
        ("EltwiseForward", ("elu",), {"alpha": 0.5, "beta": 0.0}, "elu alpha=0.5"),
        (
            "PoolingForward",
            ("max",),
            {"kernel": (3, 2), "padding": [(0, 0), (0, 0)], "strides": [2, 2]},
            "max kernel=3,2 strides=2",
        ),
        (
            "ConvolutionForward",
            (f32(4, 2, 1, 1), f32(4)),
            {"groups": 2, "post_ops": [post_ops.Sum(), post_ops.Eltwise("relu")], "math": "strict"},
            "+sum+relu bias groups=2",
        ),
    ],
)
def test_the_variant_has_the_options_that_are_not_the_default(kind, arguments, options, variant):
    assert " ".join(getattr(lz, kind)(TARGET, IMAGE, *arguments, **options)._variant) == variant


def test_a_shape_and_a_type_are_no_option():
    pair = ((2, 4), "f32")
    assert lz.Sum(TARGET, [pair, pair])._variant == ()
    assert lz.InnerProductForward(TARGET, pair, pair, ((2,), "f32"))._variant == ("bias",)


def test_a_backward_pass_has_the_variant_of_its_forward():
    forward = lz.BatchNormForward(TARGET, IMAGE, training=True, fuse_relu=True)
    assert lz.BatchNormBackward(forward, data_only=True)._variant == (
        "+relu",
        "training",
        "data_only",
    )


def test_products_count_two_operations_for_each_term():
    assert (
        lz.MatMul(TARGET, f32(3, 1, 5, 7), f32(2, 7, 11), packed=False)._flops == 2 * 6 * 5 * 7 * 11
    )
    linear = lz.InnerProductForward(TARGET, IMAGE, f32(5, 4, 8, 8), packed=True)
    convolution = lz.ConvolutionForward(TARGET, IMAGE, f32(6, 2, 3, 3), groups=2, strides=2)
    transposed = lz.DeconvolutionForward(TARGET, IMAGE, f32(4, 5, 2, 2), strides=2)
    for forward, terms in (
        (linear, 2 * 5 * 256),
        (convolution, 2 * 6 * 3 * 3 * 18),
        (transposed, IMAGE.size * 5 * 4),
    ):
        family = type(forward).__name__.removesuffix("Forward")
        passes = [getattr(lz, f"{family}Backward{of}")(forward) for of in ("Data", "Weights")]
        assert [own._flops for own in (forward, *passes)] == [2 * terms] * 3


@pytest.mark.parametrize("causal", [None, "top_left", "bottom_right"])
@pytest.mark.parametrize(("queries", "keys"), [(1, 9), (9, 4), (6, 6)])
def test_attention_counts_the_scores_that_are_seen(causal, queries, keys):
    diagonal = {None: keys, "top_left": 0, "bottom_right": keys - queries}[causal]
    scores = 2 * 4 * int(np.tri(queries, keys, diagonal).sum())
    tensors = f32(2, 4, queries, 16), f32(2, 2, keys, 16), f32(2, 2, keys, 8)
    forward = lz.AttentionForward(TARGET, *tensors, causal=causal, training=True)
    assert forward._flops == 2 * scores * (16 + 8)
    assert lz.AttentionBackward(forward)._flops == 2 * scores * (3 * 16 + 2 * 8)


def test_a_recurrent_layer_multiplies_each_weight_once_a_step_and_sequence():
    weights = f32(1, 2, 6, 4, 8), f32(1, 2, 5, 4, 8), f32(1, 2, 8, 5)
    forward = lz.RNNForward(
        *(TARGET, f32(3, 2, 6), "lstm", *weights[:2]),
        weights_projection=weights[2],
        direction="bidirectional_concat",
        training=True,
    )
    assert forward._flops == 2 * 3 * 2 * sum(desc.size for desc in weights)
    assert lz.RNNBackward(forward)._flops == 2 * forward._flops


def test_the_roof_is_that_of_the_type_that_is_multiplied():
    assert _arithmetic("f32", ("bias", "math=tf32")) == "tf32"
    assert (_arithmetic("f16", ("math=tf32",)), _arithmetic("u8", ())) == ("f16", "s8")


def test_the_launches_of_a_matrix_primitive_share_one_row():
    tensors = (Tensor("src", (4, 4), "f32", "ab"),)
    common = {"kind": "kernel", "name": "MatMul", "arithmetic": "f32", "launches": 2}
    common |= {"inputs": tensors, "outputs": tensors, "implementation": "gpu:tiled"}
    script = Script()
    for layer in ("a", "b", "b"):
        script.run(Operation(**common, kernel="pack", layer=layer, nbytes=10, flops=10**8), us=100)
        script.run(Operation(**common, kernel="tiles", layer=layer, nbytes=30, flops=0), us=300)
    # As when the limit on records is reached within a call.
    script.run(Operation(**common, kernel="pack", layer="a", nbytes=10, flops=10**8), us=1)
    (total,) = totals(script.snapshot())
    assert (total.runs, total.median_ns, total.layers) == (3, 400_000, ("b", "a"))
    assert (total.operation.nbytes, total.tflop_per_s, total.peak_share) == (40, 0.25, 0.5)


def test_long_names_that_differ_at_their_ends_are_told_apart():
    script = Script()
    script.run(*(f"sycl::{'detail::' * 20}kernel<{name}>" for name in ("float", "half")))
    text = str(Summary(script.snapshot(), None))
    assert "kernel<float>" in text and "kernel<half>" in text and text.count("sycl::") == 2


def test_a_product_has_its_rate_in_every_output(engine, tmp_path):
    src, weights = (engine.from_numpy(np.ones(shape, np.float32)) for shape in ((2, 64), (64, 32)))
    product = lz.MatMul(engine, src.desc, weights.desc)
    with profiler(engine) as profile:
        product(src=src, weights=weights)
    assert sum(record.flops for record in profile.records) == 8192
    speed = 8192 / sum(record.duration_ns for record in profile.records) / 1e3
    row = next(line for line in str(profile.summary()).splitlines() if line.startswith("MatMul"))
    assert row.split()[-2:] == [f"{speed:.3g}", f"{speed / PEAK_TFLOP_PER_S:.0%}"]
    profile.export_json(tmp_path / "a.json")
    saved = json.loads((tmp_path / "a.json").read_text())
    assert saved["devices"][0]["peak_tflop_per_s"] == {"f32": PEAK_TFLOP_PER_S}
    assert saved["records"][0]["flops"] == 8192


@pytest.mark.long
@pytest.mark.parametrize("arithmetic", ["f32", "tf32", "bf16", "f16", "s8", "e4m3"])
def test_the_roof_of_arithmetic_is_measured_apart_from_any_profile(device, arithmetic, monkeypatch):
    monkeypatch.setattr(timing, "_PRODUCT_SIDES", {"cpu": 64, "gpu": 64})
    monkeypatch.setattr(_records, "_measure", _records._measure.__wrapped__)
    with profiler() as profile:
        peak = _records.Roofline(None).peak(device, arithmetic)
    assert peak > 0 and not profile.records and not profile.calls


def test_a_list_from_before_the_profile_names_its_layers_as_text(engine, tmp_path):
    x = y = ir.placeholder("x", (2, 8), np.dtype(np.float32))
    for layer in [*AWKWARD_NAMES, ""]:
        with ir.labelled(layer):
            y = ops.softmax(y)
    program = Program(Store(engine), ir.Graph([x], [y]))
    src, arena = engine.from_numpy(np.ones(*x.type)), engine.empty([program.arena_bytes], "u8")
    arguments = Arguments([src, engine.empty(*y.type), arena])
    commands = Player(program).record(arguments)
    with profiler(engine) as profile:
        arguments.execute(engine, commands)
    assert [record.layer for record in profile.records] == [*AWKWARD_NAMES, None]
    text = str(profile.summary())
    assert all(f"\n{name}  " in text for name in AWKWARD_NAMES) and " and 2 more " in text
    assert "<img" not in profile._repr_html_()
    profile.export_csv(tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8", newline="") as file:
        assert next(csv.DictReader(file))["layer"] == f"'{AWKWARD_NAMES[0]}"


def test_a_copy_and_a_fill_are_shown_with_the_size_that_was_asked_for(engine):
    with profiler(engine) as profile:
        engine.from_numpy(np.ones(1024, np.float32)).fill(0)
    assert [problem(record) for record in profile.records] == ["4.0 KiB"] * 2


def test_packed_weights_are_shown_as_they_were_described():
    product = lz.MatMul(TARGET, f32(40, 70), f32(70, 50), packed=True)
    operation = describe_launch((Origin(product, product.plan, True), 0), None, None)
    assert problem(operation) == "f32 nc 40x70, packed 70x50 -> 40x50"
