"""The ways of planning that large tensors of odd shapes take, on small tensors.

Each test also checks that its way was taken.
"""

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz._kernels import manifest
from dnnl_lz._planning.core import builder
from dnnl_lz._planning.core.space import NO_VIEW
from dnnl_lz._planning.loops import reduce_gpu, rows_gpu
from dnnl_lz._reference.estimate import store

from . import checks
from .harness import few_values, generator
from .strategies import dense, leading
from .test_window_edges import lrn_edges

# Each case is a path of its own, which most often one schedule alone has.
pytestmark = pytest.mark.quick

STEM = {"kernel": 3, "strides": 2, "padding": 1}
AFFINE = {"use_scale": True, "use_shift": True}


@pytest.mark.parametrize(
    ("src", "algorithm", "axes"),
    [
        (dense((2, 301, 7, 9), "last", "bf16"), "mean", (2, 3)),
        (dense((3, 19, 15, 13), "last"), "max", (2, 3)),
        (dense((2, 45, 23, 23), "plain", "f16"), "sum", (1,)),
        (dense((1, 34, 131, 67), "last", "bf16"), "norm_lp_sum", (2, 3)),
        (dense((70, 3, 5, 7), "plain", "s8"), "min", (0,)),
    ],
    ids=["two strips", "short rows", "over channels", "split", "bytes"],
)
def test_rows_of_outputs_that_start_anywhere(engine, gpu_launches, src, algorithm, axes):
    checks.check_reduction(engine, src, algorithm, axes=axes)
    assert gpu_launches[0]["SKEWS"]


def test_the_first_maximum_of_such_rows_wins(engine, gpu_launches):
    src = dense((3, 37, 9, 9), "last", "bf16")
    checks.check_pooling(engine, src, "max", backward=True, values=few_values)
    assert gpu_launches[0]["SKEWS"]


@pytest.mark.parametrize(
    ("shape", "dtype", "algorithm", "options"),
    [
        ((1, 5, 9, 19), "bf16", "avg_exclude_padding", {**STEM, "strides": 1}),
        ((2, 7, 11, 23), "f32", "max", {**STEM, "values": few_values}),
        ((2, 3, 8, 20), "bf16", "max", {**STEM, "ceil_mode": True, "values": few_values}),
        ((1, 3, 4, 5, 7), "f16", "avg_include_padding", {"kernel": 2, "strides": 2}),
        ((1, 3, 6, 21), "f32", "max", {"kernel": 5, "strides": 2, "padding": 2}),
    ],
    ids=["average", "maximum", "overhang", "volume", "five taps"],
)
def test_lanes_along_the_width(engine, gpu_launches, shape, dtype, algorithm, options):
    checks.check_pooling(engine, dense(shape, "last", dtype), algorithm, backward=True, **options)
    assert gpu_launches[0]["ALONG_WIDTH"]


def test_post_ops_of_lanes_along_the_width(engine, gpu_launches):
    src = dense((2, 5, 9, 25), "last")
    add = lz.post_ops.Binary("add", dense((1, 5, 5, 13), "plain"))
    checks.check_pooling(engine, src, "max", post_ops=[add], **STEM)
    assert gpu_launches[0]["ALONG_WIDTH"]
    checks.check_pooling(engine, src, "max", post_ops=[lz.post_ops.Sum()], **STEM)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": 3, "padding": 1},
        {"kernel": (4, 2), "padding": ((3, 0), (0, 1)), "dilation": (1, 3)},
    ],
    ids=["even", "lopsided"],
)
def test_the_gradient_of_an_average_as_an_average(engine, launches, options):
    src = dense((2, 3, 9, 11), "plain")
    checks.check_pooling(engine, src, "avg_include_padding", backward=True, strides=1, **options)
    assert {launch["kernel"] for launch in launches} == {"pooling"}


@pytest.mark.parametrize(("channels", "dtype"), [(9, "bf16"), (23, "f32"), (141, "bf16")])
def test_lrn_whose_last_vector_is_short(engine, gpu_launches, channels, dtype):
    src = dense((2, channels, 9, 9), "plain", dtype)
    checks.check_lrn(engine, src, alpha=2.0, backward=True)
    assert {launch["TAIL"] for launch in gpu_launches} == {channels % 8}


@pytest.mark.parametrize("layout", ["plain", "last"])
def test_an_odd_batch_in_two_parts(engine, gpu_launches, layout):
    src = dense((11, 9, 7, 5), layout, "bf16")
    checks.check_pooling(engine, src, "max", backward=True, **STEM)
    lanes = [launch["LANES"] for launch in gpu_launches if launch["kernel"] == "pooling_backward"]
    assert lanes[0] > lanes[1] == 1
    checks.check_lrn(engine, src, alpha=2.0, backward=True)


@pytest.mark.parametrize("layout", ["plain", "blocked"])
def test_a_huge_batch_in_narrow_parts(engine, gpu_launches, monkeypatch, layout):
    src = dense((40, 13, 7, 5), layout)
    monkeypatch.setattr(builder, "NARROW_LIMIT", 16 * 16 * 7 * 5)
    checks.check_pooling(engine, src, "max", backward=True, **STEM)
    checks.check_pooling(engine, src, "max", backward=True)
    checks.check_lrn(engine, src, alpha=2.0, backward=True)
    cut = "pooling", "pooling_backward", "global_pooling_backward", "lrn_across"
    wide = [launch["wide"] for launch in gpu_launches if launch["kernel"] in cut]
    assert len(wide) >= 5 * 3
    assert set(wide) == {0 < engine.target.capability < 80}


@pytest.mark.parametrize(
    ("src", "options"),
    [
        (dense((3, 5, 24, 24), "plain"), AFFINE),
        (dense((5, 3, 48, 40), "plain", "bf16"), {"use_shift": True, "overwrite": "src"}),
        (dense((1, 4, 25, 27), "plain"), {**AFFINE, "data_only": True}),
        (dense((3, 6, 23, 25), "plain"), {"use_scale": True}),
    ],
    ids=["whole vectors", "in place", "one image", "odd planes"],
)
def test_batch_norm_by_channel(engine, launches, src, options):
    checks.check_batch_norm(engine, src, training=True, backward=True, **options)
    assert {launch["kernel"] for launch in launches} == {"layer_norm", "layer_norm_backward"}


@pytest.mark.parametrize(
    ("dtype", "options"),
    [("f32", AFFINE), ("bf16", {"use_shift": True, "overwrite": "src"}), ("f16", {"offset": 1})],
    ids=["affine", "in place", "unaligned"],
)
def test_batch_norm_by_plane(engine, launches, dtype, options):
    src = dense((3, 5, 7, 9), "plain", dtype)
    checks.check_batch_norm(engine, src, use_global_stats=True, **options)
    assert launches[0]["kernel"] == ("layer_norm" if engine.schedule == "cpu" else "batch_norm")


@pytest.mark.parametrize("global_stats", [False, True])
def test_a_copy_is_not_read_before_it_is_made(engine, gpu_launches, global_stats):
    """A source that repeats elements is copied first. Only a reduction may run beside its loads."""
    src = lz.MemoryDesc((4, 16, 6, 6), "f32", strides=(0, 1, 96, 16))
    checks.check_batch_norm(engine, src, fuse_relu=True, use_global_stats=global_stats)
    assert gpu_launches[0]["kernel"] == "reorder"
    assert bool(gpu_launches[-1]["CACHED_GROUPS"]) != global_stats


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((75, 101), "bf16", AFFINE),
        ((3, 7, 1029), "f16", {"use_scale": True, "rms": True}),
        ((301, 35), "f32", AFFINE),
        ((2, 654), "bf16", {"use_shift": True}),
        ((40, 384), "bf16", AFFINE),
    ],
    ids=["odd", "long", "short", "fewer rows than skews", "three vectors each"],
)
def test_layer_norm_sums_its_columns_in_one_pass(engine, gpu_launches, shape, dtype, options):
    src = lz.MemoryDesc(shape, dtype)
    checks.check_layer_norm(engine, src, training=True, backward=True, **options)
    (gradient,) = (launch for launch in gpu_launches if launch["kernel"] == "layer_norm_backward")
    assert gradient["SUMMED_COLUMNS"]


def test_scales_of_pairs_of_channels_are_no_aligned_vectors(engine, gpu_launches):
    checks.check_group_norm(engine, dense((5, 6)), 3, **AFFINE)
    (launch,) = gpu_launches
    assert launch["RAGGED"]
    assert launch["AFFINE"] == builder.traits(NO_VIEW, builder.Access.STRIDED)


@pytest.mark.parametrize(("channels", "dtype"), [(2, "f32"), (3, "bf16"), (7, "f32")])
def test_lrn_of_fewer_channels_than_lanes(engine, launches, channels, dtype):
    checks.check_lrn(engine, dense((2, channels, 4, 9), "last", dtype), alpha=2.0, backward=True)
    assert all(launch["FLAT"] for launch in launches)
    checks.check_lrn(engine, dense((2, channels, 9, 9), "plain", dtype), alpha=2.0, backward=True)
    assert launches[-1]["SHORT_LINE"] == (channels if engine.schedule == "gpu" else 0)


@pytest.mark.parametrize(
    ("channels", "dtype", "algorithm"), [(3, "bf16", "mean"), (6, "f32", "max"), (5, "s8", "sum")]
)
def test_a_few_channels_in_whole_vectors(engine, gpu_launches, channels, dtype, algorithm):
    src = dense((3, channels, 16, 24), "last", dtype)
    checks.check_reduction(engine, src, algorithm, axes=(2, 3))
    assert gpu_launches[0]["LANES"] == (4 if dtype == "f32" else 8)


@pytest.mark.parametrize("layout", ["plain", "last"])
def test_resampling_an_odd_batch_in_two_parts(engine, gpu_launches, layout):
    src = dense((5, 3, 7, 5), layout)
    checks.check_resampling(engine, src, "linear", size=(9, 11), backward=True)
    assert [launch["LANES"] for launch in gpu_launches] == [4, 1, 4, 1]


@pytest.mark.parametrize("architecture", ["x86_64", "sm_90", "xe"])
@pytest.mark.parametrize("layout", ["plain", "last"])
def test_a_second_image_needs_no_new_kernel(architecture, layout):
    target = lz.Target.named(architecture, 16)

    def kernels(batch):
        image, small = dense((batch, 32, 24, 24), layout), dense((batch, 256, 7, 7), layout)
        primitives = [
            *(lz.BatchNormForward(target, src, use_global_stats=True) for src in (image, small)),
            lz.PoolingForward(target, image, "max", **STEM),
            lz.PoolingForward(target, small, "avg_include_padding", kernel=7),
        ]
        return [[(run.kernel, run.constants) for run in p.plan.launches] for p in primitives]

    assert kernels(1) == kernels(2)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((2, 3, 37, 41), "f32"),
        ((3, 11, 9, 5), "bf16"),
        ((2, 15, 3, 3), "u8"),
        ((1, 8, 1, 5), "f32"),
    ],
)
def test_a_few_channels_are_transposed_as_one_row(engine, launches, shape, dtype):
    last, plain = dense(shape, "last", dtype), dense(shape, "plain", dtype)
    checks.check_reorder(engine, last, plain)
    checks.check_reorder(engine, plain, last)
    if engine.schedule == "cpu":
        assert launches[0]["JOINS_SRC"]
        assert launches[-1]["JOINS_DST"]


@pytest.fixture
def cluster_launches(engine, gpu_launches, monkeypatch):
    monkeypatch.setattr(rows_gpu, "GPU_CLUSTER_ROWS", 1)
    if manifest.binary("softmax", engine.target, False).capability < 90:
        pytest.skip("only Hopper and later GPUs have clusters")
    return gpu_launches


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((3, 70_001), "bf16"), ((2, 40_960), "f32"), ((5, 300_007), "f32"), ((2, 99_000), "f16")],
    ids=["ragged", "whole", "several chunks", "halves"],
)
def test_a_cluster_holds_a_long_row(engine, cluster_launches, shape, dtype):
    src = lz.MemoryDesc(shape, dtype)
    checks.check_softmax(engine, src, backward=True)
    checks.check_softmax(engine, src, log=True, backward=True)
    assert all(launch["CLUSTER"] for launch in cluster_launches)


@pytest.mark.parametrize("huge", [False, True])
@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((45, 9001), "bf16", AFFINE),
        ((21, 16_384), "f32", {"use_scale": True, "rms": True}),
        ((3, 27_317), "f32", AFFINE),
    ],
    ids=["ragged", "whole", "fewer rows than skews"],
)
def test_a_cluster_sums_its_columns(engine, cluster_launches, shape, dtype, options, huge):
    """Huge gradients make the clusters sum some rows twice."""
    src = lz.MemoryDesc(shape, dtype)
    diff_dst = generator().uniform(0.5, 1, shape)
    diff_dst[1::5] *= 1e35 if huge else 1
    given = {"diff_dst": diff_dst.astype(src.dtype)}
    checks.check_layer_norm(engine, src, training=True, backward=True, given=given, **options)
    (gradient,) = (run for run in cluster_launches if run["kernel"] == "layer_norm_backward")
    assert gradient["SUMMED_COLUMNS"]
    assert gradient["CLUSTER"]


@pytest.mark.parametrize(
    ("src", "options"),
    leading(
        3,
        [
            (dense((3, 37, 6, 10), "plain", "bf16"), {}),
            (dense((2, 150, 4), "plain", "f16"), {"local_size": 4, "beta": 0.6}),
            (dense((1, 70, 2, 3, 2)), {"local_size": 3}),
            (dense((2, 17, 8, 9), "plain", "bf16"), {"local_size": 2, "convention": "torch"}),
            (dense((3, 9, 2, 2)), {"local_size": 1}),
        ],
    ),
    ids=str,
)
def test_lrn_with_pixels_in_lanes(engine, gpu_launches, src, options):
    checks.check_lrn(engine, src, alpha=2.0, backward=True, **options)
    assert {launch["kernel"] for launch in gpu_launches} == {"lrn_planes"}


@pytest.mark.parametrize("dtype", leading(2, ["f32", "bf16", "f16"]))
def test_such_lrn_of_values_at_the_edges(engine, gpu_launches, dtype):
    lrn_edges(engine, dense((3, 21, 6, 10), "plain", dtype), alpha=2.0)
    assert {launch["kernel"] for launch in gpu_launches} == {"lrn_planes"}


@pytest.mark.parametrize("channel", range(16))
def test_one_huge_value_in_any_channel_of_such_lrn(engine, gpu_launches, channel):
    src = generator().normal(size=(1, 16, 2, 2)).astype(np.float32)
    src[0, channel, 1, 0] = 1e25
    checks.check_lrn(engine, dense(src.shape), alpha=2.0, given={"src": src}, backward=True)
    assert {launch["kernel"] for launch in gpu_launches} == {"lrn_planes"}


@pytest.mark.parametrize(
    "src",
    [
        dense((3, 5, 3, 3), "plain", "bf16"),
        dense((2, 3, 35, 35), "plain", "f16"),
        dense((7, 1, 5)),
    ],
    ids=str,
)
def test_gradients_of_maxima_of_planes_that_share_vectors(engine, gpu_launches, src):
    checks.check_pooling(engine, src, "max", backward=True, values=few_values)
    assert gpu_launches[-1]["PREPARED"] == "TWO_PLANES"


@pytest.mark.parametrize(
    ("algorithm", "dtype", "options"),
    [
        ("max", "bf16", {**STEM, "values": few_values}),
        ("avg_exclude_padding", "f32", STEM),
        ("avg_include_padding", "f16", {"kernel": 2, "strides": 2}),
    ],
)
def test_pairs_of_columns_in_vectors_of_channels(engine, gpu_launches, algorithm, dtype, options):
    if engine.target.architecture == "xe":
        pytest.skip("an Intel GPU takes single columns")
    src = dense((2, 40, 11, 13), "last", dtype)
    checks.check_pooling(engine, src, algorithm, backward=True, **options)
    assert gpu_launches[-1]["PAIRED"]


@pytest.mark.parametrize(("side", "dtype"), [(8, "bf16"), (10, "f32")])
def test_softmax_of_many_channels_in_large_work_groups(engine, gpu_launches, side, dtype):
    if engine.target.group_limit <= builder.GROUP_SIZE:
        pytest.skip("the device has no larger work-groups")
    checks.check_softmax(engine, dense((3, 701, side, side), "plain", dtype), axis=1, backward=True)
    assert all(launch["MEMBERS"] > builder.GROUP_SIZE // 16 for launch in gpu_launches)


@pytest.mark.parametrize(
    ("channels", "dtype", "algorithm"), [(3, "bf16", "sum"), (5, "f16", "max"), (3, "f32", "mean")]
)
def test_tiny_runs_share_a_vector(engine, gpu_launches, channels, dtype, algorithm):
    src = dense((3, channels, 10, 14), "last", dtype)
    checks.check_reduction(engine, src, algorithm, axes=(1,))
    assert (gpu_launches[0]["LANES"], gpu_launches[0]["ALONG_RUNS"]) == (4, False)


def test_planes_in_halves_of_vectors(engine, gpu_launches):
    src = dense((9, 5, 10, 10), "plain", "bf16")
    checks.check_reduction(engine, src, "mean", axes=(2, 3))
    checks.check_prelu(engine, src, dense((1, 5, 1, 1), dtype="bf16"), backward=True)
    checks.check_batch_norm(engine, src, training=True, fuse_relu=True, backward=True, **AFFINE)
    along = [
        launch for launch in gpu_launches if launch.get("ALONG_RUNS") and not launch["MERGING"]
    ]
    assert {(launch["LANES"], launch["RAGGED"]) for launch in along} == {(4, False)}


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((37, 20, 20, 21), "f32"), ((11, 24, 9, 13), "bf16"), ((3, 12, 90, 91), "f32")],
)
def test_a_batch_of_narrow_matrices(engine, gpu_launches, shape, dtype):
    src = dense(shape, "last", dtype)
    reduction = lz.Reduction(engine.target, src, "mean", axes=(2, 3)).plan.launches[0]
    assert reduction.group_size[0] % (shape[1] * src.itemsize // 16) == 0
    checks.check_reduction(engine, src, "mean", axes=(2, 3))
    checks.check_pooling(engine, src, "max", backward=True, values=few_values)
    checks.check_group_norm(engine, src, 2, training=True, backward=True, **AFFINE)


def test_many_parts_of_a_few_outputs(engine, gpu_launches, monkeypatch):
    src = dense((64, 5, 32, 32), "last")
    usual = lz.BatchNormForward(engine.target, src, training=True).plan.launches[1]
    monkeypatch.setattr(reduce_gpu, "GPU_MERGING_STEPS", 0)
    trial = checks.check_batch_norm(engine, src, training=True, **AFFINE)
    assert trial.steps[0].primitive.plan.launches[1].groups > usual.groups


def test_more_rows_for_lanes_that_are_prepared_one_by_one(engine, gpu_launches):
    last, planes = dense((4, 101, 16, 17), "last", "bf16"), dense((2, 6, 55, 55), "plain", "bf16")
    checks.check_batch_norm(engine, last, training=True, backward=True, **AFFINE)
    checks.check_pooling(engine, last, "max", backward=True, values=few_values)
    checks.check_group_norm(engine, planes, 2, training=True, backward=True, **AFFINE)
    plan = lz.BatchNormForward(engine.target, last, use_global_stats=True).plan
    assert plan.launches[0].groups[0] * builder.GROUP_SIZE < last.size // (8 * 6)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_a_cluster_holds_a_group_or_a_channel(engine, cluster_launches, dtype):
    src = dense((2, 8, 101, 103), "plain", dtype)
    given = {"src": store(generator().normal(1e3, 1, src.shape) * 1e17, src.dtype)}
    checks.check_group_norm(engine, src, 2, training=True, **AFFINE)
    checks.check_group_norm(engine, src, 2, training=True, given=given, **AFFINE)
    checks.check_batch_norm(engine, dense((9, 3, 64, 72), "plain", dtype), training=True, **AFFINE)
    assert all(launch["CLUSTER"] for launch in cluster_launches)
