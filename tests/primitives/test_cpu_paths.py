"""The CPU schedule's ways with few channels, small planes and short rows.

Each test also checks that its way was taken.
"""

import os
from dataclasses import replace

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz._kernels import manifest
from dnnl_lz._planning.core import builder

from . import checks
from .harness import any_bits, before_a_hole, few_values, run, with_specials
from .strategies import dense

pytestmark = pytest.mark.quick

STEM = {"kernel": 3, "strides": 2, "padding": 1}
TRAINED = {"training": True, "use_scale": True, "use_shift": True, "backward": True}


@pytest.fixture(params=[(1, False), (3, True)], ids=["one thread", "streamed by three"])
def cpu(engine, monkeypatch, request):
    if engine.schedule != "cpu":
        pytest.skip("the GPU schedule has no such path")
    threads, streams = request.param
    monkeypatch.setattr(engine, "_target", replace(engine._target, compute_units=threads))
    if streams:
        monkeypatch.setattr(builder, "STREAM_BYTES", 0)
    return engine


def constant(primitive, name):
    """The value of `name` in the first launch."""
    launch = primitive.plan.launches[0]
    contract = manifest.contract(launch.kernel, lz.Target.named("x86_64", 1), launch.wide)
    return dict(launch.constants).get(contract.constants[name], 0)


def constants(trial, name):
    return [constant(step.primitive, name) for step in trial.steps]


@pytest.mark.parametrize(
    ("src", "options"),
    [
        (dense((3, 5, 8, 8)), {**STEM, "values": few_values}),
        (dense((2, 3, 61, 70), "last"), {**STEM, "ceil_mode": True}),
        (dense((2, 5, 9, 11), "last", "bf16"), {"kernel": 3, "strides": 1, "padding": 1}),
        (dense((2, 4, 14, 9), "plain", "f16"), {"kernel": 2, "strides": 3, "offset": 1}),
        (dense((1, 7, 13, 12), "last"), {**STEM, "kernel": (2, 4), "dilation": (3, 2)}),
    ],
    ids=["small planes", "strips", "dense windows", "gaps", "dilated"],
)
def test_a_maximums_gradient_is_scattered(cpu, src, options):
    trial = checks.check_pooling(cpu, src, "max", backward=True, **options)
    assert constant(trial.steps[1].primitive, "SCATTERS")


def test_joined_rows_read_no_window_past_the_last(cpu):
    if os.environ.get("DNNL_LZ_STRICT") == "1":
        pytest.skip("NumPy's memory is out of strict mode's reach")
    gradient = np.arange(2 * 8 * 7, dtype=np.float32).reshape(1, 2, 8, 7)
    middle_taps = np.full(gradient.shape, 4, np.uint8)
    diff_dst, workspace = (cpu.from_dlpack(before_a_hole(x)) for x in (gradient, middle_taps))
    forward = lz.PoolingForward(cpu, diff_dst.desc, "max", training=True, **{**STEM, "strides": 1})
    backward = lz.PoolingBackward(forward)
    assert constant(backward, "JOINS_ROWS")
    diff_src = backward(diff_dst=diff_dst, workspace=workspace).diff_src
    np.testing.assert_array_equal(diff_src.numpy(), gradient)


@pytest.mark.parametrize(
    ("src", "algorithm", "options"),
    [
        (dense((2, 64, 7, 7), "last"), "max", {**STEM, "values": few_values}),
        (dense((1, 150, 6, 5), "last", "bf16"), "max", {**STEM, "strides": 1, "dilation": 2}),
        (dense((1, 80, 7, 8), "last"), "avg_exclude_padding", {**STEM, "ceil_mode": True}),
        (dense((2, 67, 4, 5, 6), "last", "f16"), "avg_include_padding", {**STEM, "offset": 1}),
    ],
    ids=["ties", "dilated", "clipped", "volumes"],
)
def test_many_channels_find_each_tap_once(cpu, src, algorithm, options):
    trial = checks.check_pooling(cpu, src, algorithm, backward=True, **options)
    assert constant(trial.steps[0].primitive, "MANY_PLANES")


@pytest.mark.parametrize("channels", [5, 20, 70])
def test_the_last_channels_read_nothing_past_their_tensor(cpu, channels):
    if os.environ.get("DNNL_LZ_STRICT") == "1":
        pytest.skip("NumPy's memory is out of strict mode's reach")
    ones = before_a_hole(np.ones((1, 5, 5, channels), np.float32)).transpose(0, 3, 1, 2)
    x = cpu.from_dlpack(ones)
    forward = lz.PoolingForward(
        cpu, x.desc, "avg_exclude_padding", kernel=2, padding=(0, 0), strides=1, training=True
    )
    np.testing.assert_array_equal(forward(src=x).dst.numpy(), ones[:, :, 1:, 1:])
    quarters = before_a_hole(np.full((1, 4, 4, channels), 4, np.float32)).transpose(0, 3, 1, 2)
    diff_src = lz.PoolingBackward(forward)(diff_dst=cpu.from_dlpack(quarters)).diff_src
    np.testing.assert_array_equal(diff_src.numpy(), ones * np.outer(*[[1, 2, 2, 2, 1]] * 2))
    np.testing.assert_array_equal(
        lz.Reduction(cpu, x.desc, "sum", axes=(1,))(src=x).dst.numpy().ravel(), [channels] * 25
    )


@pytest.mark.parametrize(
    ("length", "dtype", "algorithm"),
    [
        (4, "f32", "sum"),
        (7, "bf16", "norm_lp_sum"),
        (12, "s8", "sum"),
        (13, "f32", "mul"),
        (15, "f16", "min"),
    ],
)
def test_a_short_run_is_part_of_one_vector(cpu, length, dtype, algorithm):
    src = dense((3, length, 5, 7), "last", dtype)
    options = {"values": with_specials} if dtype != "s8" else {}
    trial = checks.check_reduction(cpu, src, algorithm, axes=(1,), **options)
    assert constants(trial, "SHORT_RUN") == [length]


@pytest.mark.parametrize("shape", [(8, 1), (2, 1, 5, 5), (40, 4, 5, 5)], ids=str)
def test_small_images_prefetch_one_another(cpu, shape):
    trial = checks.check_softmax(cpu, dense(shape), axis=1, backward=True)
    assert constants(trial, "ALONG_ROWS") == [0, 0]


def test_one_image_is_shared_out_by_its_channels():
    target, src = lz.Target.named("x86_64", 8), dense((1, 1024, 10, 10), "last")
    for primitive in (lz.Reduction(target, src, "mean", axes=(2, 3)), lz.LRNForward(target, src)):
        assert primitive.plan.launches[0].groups[0] >= 8


def test_no_workspace_scatters_outside_the_tensor(cpu):
    forward = lz.PoolingForward(cpu, dense((2, 3, 9, 7), "last"), "max", training=True, **STEM)
    backward = lz.PoolingBackward(forward)
    workspace = any_bits(np.random.default_rng(0), backward.inputs["workspace"])
    arrays = {"workspace": workspace, "diff_dst": np.ones(workspace.shape, np.float32)}
    assert constant(backward, "SCATTERS")
    assert run(backward, arrays)["diff_src"].min() >= 0


@pytest.mark.parametrize(
    ("channels", "dtype", "offset"),
    [((1, 2, 3), "f32", 0), ((5, 40, 9), "f32", 1), ((1, 3, 20), "bf16", 0), ((1, 2, 70), "u8", 0)],
)
def test_short_rows_are_joined_source_by_source(cpu, channels, dtype, offset):
    srcs = [dense((2, count, 13, 29), "last", dtype) for count in channels]
    assert constants(checks.check_concat(cpu, srcs, offset=offset), "SHORT_ROWS") == [1]


@pytest.mark.parametrize(
    ("length", "dtype", "options"),
    [
        (9, "f32", {"offset": 1}),
        (32, "bf16", {"in_place": True}),
        (43, "f32", {"in_place": True, "values": with_specials}),
    ],
)
def test_short_rows_are_concluded_together(cpu, length, dtype, options):
    src = lz.MemoryDesc((211, length), dtype)
    for trial in (
        checks.check_softmax(cpu, src, log=length == 9, backward=True, **options),
        checks.check_layer_norm(cpu, src, rms=length == 32, **TRAINED, **options),
    ):
        assert constants(trial, "FEW_STEPS") == [-(-length // 16)] * 2


def test_one_of_several_short_rows_leaves_the_range(cpu):
    src = np.random.default_rng(0).normal(0, 1, (200, 20)).astype(np.float32)
    src[5::11] *= np.float32(1e30)
    trial = checks.check_layer_norm(cpu, lz.MemoryDesc(src.shape, "f32"), given={"src": src})
    assert constants(trial, "FEW_STEPS") == [2]


@pytest.mark.parametrize("shape", [(3, 5, 19, 21), (2, 21, 16, 24), (2, 300, 9, 11)], ids=str)
def test_neighbouring_vectors_of_rows_go_in_step(cpu, shape):
    trial = checks.check_softmax(cpu, dense(shape), axis=1, backward=True)
    assert constants(trial, "ALONG_ROWS") == [0, 0]


@pytest.mark.parametrize(
    ("src", "groups", "options"),
    [
        (dense((5, 12, 7, 7)), 4, TRAINED),
        (dense((3, 8, 8, 8), "plain", "bf16"), 2, {**TRAINED, "use_shift": False}),
        (dense((2, 3, 5, 9)), 3, {**TRAINED, "use_scale": False, "in_place": True}),
        (dense((3, 6, 31, 33)), 1, {**TRAINED, "data_only": True, "offset": 1}),
    ],
    ids=["odd planes", "whole vectors", "instances", "one group"],
)
def test_planar_groups_are_rows_in_both_passes(cpu, src, groups, options):
    assert constants(checks.check_group_norm(cpu, src, groups, **options), "PLANAR") == [1, 1]


@pytest.mark.parametrize("shape", [(2, 6, 17, 19), (3, 9, 16, 16)], ids=str)
def test_long_planes_are_prepared_one_by_one(cpu, shape):
    src, per_channel = dense(shape), dense((1, shape[1], 1, 1))
    for trial in (
        checks.check_binary(cpu, src, per_channel, "mul", overwrite="src0"),
        checks.check_shuffle(cpu, src, 3),
        checks.check_batch_norm(cpu, src, use_global_stats=True, fuse_add_relu=True),
    ):
        assert constants(trial, "SEGMENTED") == constants(trial, "ONE_COLUMN") == [1]


@pytest.mark.parametrize("algorithm", ["max", "avg_include_padding"])
@pytest.mark.parametrize("src", [dense((5, 15, 7, 7), "last"), dense((3, 5, 9, 9))], ids=str)
def test_global_pooling_spreads_small_images_in_order(cpu, src, algorithm):
    trial = checks.check_pooling(cpu, src, algorithm, backward=True)
    assert constant(trial.steps[1].primitive, "SEGMENTED")


def test_streamed_transposition_reads_longer_rows(cpu):
    shape = (2, 80, 17, 19)
    trial = checks.check_reorder(cpu, dense(shape), dense(shape, "last"))
    assert (constants(trial, "TILE_ALONG") == [256]) == (builder.STREAM_BYTES == 0)


@pytest.mark.parametrize(
    ("shape", "algorithm"), [((3, 3, 64, 64), "mean"), ((2, 7, 55, 55), "max")], ids=str
)
def test_a_few_channels_are_reduced_in_longer_rows(cpu, shape, algorithm):
    trial = checks.check_reduction(cpu, dense(shape, "last"), algorithm, axes=(2, 3))
    assert constants(trial, "LANES") == [16]


def test_statistics_of_a_few_channels_and_an_odd_number_of_pixels(cpu):
    trial = checks.check_batch_norm(cpu, dense((3, 5, 45, 45), "last"), **TRAINED)
    assert constants(trial, "LANES") == [16, 16]


@pytest.mark.parametrize(("rows", "algorithm"), [(3, "norm_lp_sum"), (7, "min")])
def test_a_few_rows_are_reduced_in_registers(cpu, rows, algorithm):
    src = dense((rows, 5, 23, 21))
    trial = checks.check_reduction(cpu, src, algorithm, axes=(0,), values=with_specials)
    assert constants(trial, "ONE_RUN") == [1]


@pytest.mark.parametrize(("channels", "steps"), [(40, 4), (115, 1)])
def test_adjacent_rows_are_reduced_in_order(cpu, channels, steps):
    trial = checks.check_pooling(cpu, dense((3, channels, 7, 9), "last"), "max", backward=True)
    assert constant(trial.steps[0].primitive, "STEP_BY_STEP") == steps


def test_only_intels_cores_prefetch_in_several_streams():
    desc, target = lz.MemoryDesc((1 << 22,), "f32"), lz.Target.named("x86_64", 2)
    src = builder.Operand.of(builder.Argument("src"), desc)
    targets = target, replace(target, _interleaves=True)
    plain, interleaved = (builder.Builder(t, {}, aligned=True).ahead(src) for t in targets)
    assert plain > 0 > interleaved


@pytest.mark.parametrize(("rows", "groups"), [(32, 1), (128, 4), (4096, 64)])
def test_small_tensors_wake_few_threads(monkeypatch, rows, groups):
    monkeypatch.setattr(builder, "CPU_ITEM_BYTES", 128 << 10)
    target, src = lz.Target.named("x86_64", 16), lz.MemoryDesc((rows, 512), "f32")
    for primitive in (lz.EltwiseForward(target, src, "relu"), lz.SoftmaxForward(target, src)):
        assert primitive.plan.launches[0].groups == (groups, 1, 1)
