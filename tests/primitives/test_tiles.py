"""What a GPU does to large tensors in tiles of local memory, on small tensors.

Each test also checks that its way was taken.
"""

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz._planning.core import builder
from dnnl_lz._planning.loops import filter_gpu, row_tiles_gpu, strips_gpu

from . import checks
from .edge_table import edge_rows
from .harness import any_bits, few_values, generator
from .strategies import dense, leading
from .test_window_edges import SAME, STEM, pool_edges, resample_edges

pytestmark = pytest.mark.quick

AFFINE = {"use_scale": True, "use_shift": True}
HALVES = {"kernel": 2, "strides": 2}


@pytest.fixture(autouse=True)
def _small_rows_are_tiled(monkeypatch):
    for name in ("UNIT_BYTES", "UNIT_ROWS", "SUMMED_BYTES"):
        monkeypatch.setattr(row_tiles_gpu, name, 0)


@pytest.fixture
def filters(gpu_launches, monkeypatch):
    """The launches, all of which must be of the filter. Tiles are small, and gladly padded."""
    monkeypatch.setattr(filter_gpu, "LEAST_BYTES", 0)
    monkeypatch.setattr(strips_gpu, "TILE_BYTES", 6000)
    monkeypatch.setattr(strips_gpu, "WIDE_BYTES", 12_000)
    monkeypatch.setattr(strips_gpu, "PADDING_TURNS", -1000)
    yield gpu_launches
    assert {launch["kernel"] for launch in gpu_launches} - {"pooling"} == {"filter"}
    assert gpu_launches[-1]["kernel"] == "filter"


def tiles(count):
    """Sources, and how their tiles are cut."""
    sources = [
        (dense((3, 17, 7, 5), "plain", "bf16"), "UNCUT"),
        (dense((2, 3, 13, 251), "last", "f32"), "BY_ROWS"),
        (dense((5, 9, 4, 6), "plain", "f32"), "BY_IMAGES"),
        (dense((2, 3, 171, 19), "plain", "f16"), "UNCUT"),
        (dense((2, 7, 10, 175), "last", "bf16"), "BY_ROWS"),
        (dense((1, 2, 9, 1203), "plain", "f16"), "BY_ROWS"),
    ]
    return pytest.mark.parametrize(("src", "cut"), leading(count, sources), ids=str)


@tiles(4)
@pytest.mark.parametrize("algorithm", ["avg_include_padding", "max"])
def test_pooling(engine, filters, algorithm, src, cut):
    checks.check_pooling(engine, src, algorithm, backward=True, values=few_values, **STEM)
    assert filters[-1]["DST_CUT"] == cut
    checks.check_pooling(engine, src, algorithm, **SAME)
    assert filters[-1]["SRC_CUT"] == cut


@pytest.mark.parametrize("algorithm", ["avg_include_padding", "max"])
@pytest.mark.parametrize(
    "window",
    leading(
        3,
        [
            HALVES,
            {"kernel": (2, 5), "strides": (3, 1), "padding": ((1, 0), (3, 2))},
            {"kernel": (7, 1), "strides": (1, 3), "padding": ((6, 6), (0, 0))},
            SAME,
            {"kernel": (5, 4), "strides": (4, 7), "padding": 2},
            {"kernel": 3, "strides": 2, "ceil_mode": True},
        ],
    ),
    ids=str,
)
def test_windows(engine, filters, algorithm, window):
    src = dense((2, 3, 37, 23), "last", "bf16")
    checks.check_pooling(engine, src, algorithm, backward=True, values=few_values, **window)
    checks.check_pooling(engine, src, algorithm, **window)


@tiles(3)
@pytest.mark.parametrize("algorithm", ["linear", "nearest"])
def test_doubling(engine, filters, algorithm, src, cut):
    size = [2 * extent for extent in src.shape[2:]]
    checks.check_resampling(engine, src, algorithm, size=size, backward=True)
    assert filters[0]["DST_CUT"] == cut


@pytest.mark.parametrize(
    ("algorithm", "size"), [("nearest", (33, 35)), ("linear", (11, 14)), ("linear", (22, 7))]
)
def test_other_factors(engine, filters, algorithm, size):
    checks.check_resampling(engine, dense((2, 5, 11, 7)), algorithm, size=size, backward=True)


@pytest.mark.parametrize("dtype", leading(2, ["f32", "bf16", "f16"]))
def test_values_at_the_edges(engine, filters, dtype):
    src = dense((8, 24, 5, 7), "plain", dtype)
    pool_edges(engine, src, "avg_include_padding", **STEM)
    pool_edges(engine, src, "max", **SAME)
    resample_edges(engine, src, "linear", (10, 14))
    resample_edges(engine, src, "nearest", (10, 14))


def test_huge_gradients_that_meet_at_a_maximum(engine, filters):
    src = np.zeros((2, 9, 8, 12), np.float32)
    src[..., 1::4, 1::4] = 1
    given = {"src": src, "diff_dst": generator().choice(np.float32([3e38, -3e38]), (2, 9, 4, 6))}
    checks.check_pooling(engine, dense(src.shape), "max", given=given, backward=True, **STEM)


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_repeated_pixels_keep_their_bits(engine, filters, dtype):
    src = dense((2, 9, 13, 11), "plain", dtype)
    values = any_bits(generator(), src)
    dst = lz.ResamplingForward(engine, src, "nearest", size=(26, 22))(
        src=engine.from_numpy(values)
    ).dst
    assert dst.numpy().tobytes() == values.repeat(2, 2).repeat(2, 3).tobytes()


def test_pairs_of_floats_in_windows_that_overlap(engine, filters):
    src = dense((2, 6, 13, 19), "last")
    checks.check_pooling(engine, src, "max", backward=True, values=few_values, **STEM)


def test_a_huge_batch_in_narrow_parts(engine, filters, monkeypatch):
    monkeypatch.setattr(builder, "NARROW_LIMIT", 32 * 7 * 5)
    checks.check_pooling(engine, dense((9, 7, 7, 5)), "avg_include_padding", backward=True, **STEM)
    assert len(filters) > 2


def test_a_huge_image(engine, filters, monkeypatch):
    monkeypatch.setattr(builder, "NARROW_LIMIT", 1)
    src = dense((2, 3, 13, 101), "last")
    checks.check_pooling(engine, src, "max", backward=True, **STEM)
    assert filters[-1]["wide"]


@pytest.mark.parametrize(
    ("src", "axis", "cut"),
    leading(
        6,
        [
            (dense((301, 21), dtype="bf16"), -1, "UNCUT"),
            (dense((3, 19, 35, 35), dtype="bf16"), 1, "BY_ROWS"),
            (dense((301, 12), dtype="f16"), -1, "UNCUT"),
            (dense((2, 43, 15, 15)), 1, "BY_ROWS"),
            (dense((70, 5, 7, 7), dtype="f16"), 1, "UNCUT"),
            (dense((901, 20), dtype="bf16"), -1, "UNCUT"),
            (dense((2001, 3)), -1, "UNCUT"),
            (dense((75, 91)), -1, "UNCUT"),
        ],
    ),
    ids=str,
)
@pytest.mark.parametrize("log", [False, True])
def test_softmax(engine, gpu_launches, monkeypatch, src, axis, cut, log):
    monkeypatch.setattr(row_tiles_gpu, "STRIDED_LENGTHS", (100, 100))
    checks.check_softmax(engine, src, axis=axis, log=log, backward=True)
    assert [launch["TILE_CUT"] for launch in gpu_launches] == [cut, cut]


@pytest.mark.parametrize(
    ("src", "options"),
    leading(
        4,
        [
            (dense((3, 187, 5, 7), dtype="bf16"), {}),
            (dense((2, 1133, 3, 11)), {"log": True}),
            (dense((1, 1300, 7, 5), dtype="bf16"), {}),
            (dense((5, 208, 3, 5)), {"in_place": True}),
            (dense((1, 520, 7, 9), dtype="f16"), {"log": True, "offset": 1}),
        ],
    ),
    ids=str,
)
def test_softmax_across_many_odd_planes(engine, gpu_launches, src, options):
    if engine.target.architecture == "xe":
        pytest.skip("an Intel GPU lacks the registers")
    checks.check_softmax(engine, src, axis=1, backward=True, **options)
    assert all(launch["STRIDES"] for launch in gpu_launches)


@pytest.mark.parametrize("dtype", leading(2, ["f32", "bf16", "f16"]))
@pytest.mark.parametrize("channels", [170, 1100])
def test_values_at_the_edges_across_many_planes(engine, gpu_launches, dtype, channels):
    rows = edge_rows(dtype, channels, 35).T.reshape(1, channels, 5, 7)
    src = dense(rows.shape, dtype=dtype)
    checks.check_softmax(engine, src, axis=1, given={"src": rows})
    checks.check_softmax(engine, src, axis=1, backward=True, given={"diff_dst": rows})
    assert all("STRIDES" in run for run in gpu_launches) or engine.target.architecture == "xe"


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    leading(
        4,
        [
            ((1301, 33), "bf16", AFFINE),
            ((7, 101, 28), "f16", {"use_scale": True, "rms": True}),
            ((401, 61), "f32", AFFINE),
            ((2500, 5), "f32", {"use_shift": True}),
            ((600, 20), "bf16", {"use_scale": True, "overwrite": "src"}),
            ((600, 18), "f32", AFFINE),
        ],
    ),
    ids=str,
)
def test_layer_norm(engine, gpu_launches, shape, dtype, options):
    src = lz.MemoryDesc(shape, dtype)
    checks.check_layer_norm(engine, src, training=True, backward=True, **options)
    forward, backward, *_ = gpu_launches
    assert forward["TILE_TEAMS"]
    assert backward["TILE_TEAMS"]
    assert backward["SUMMED_COLUMNS"]


def test_few_short_rows_sum_their_columns_apart(engine, gpu_launches, monkeypatch):
    monkeypatch.setattr(row_tiles_gpu, "SUMMED_BYTES", 1 << 20)
    src = lz.MemoryDesc((701, 21), "bf16")
    checks.check_layer_norm(engine, src, training=True, backward=True, **AFFINE)
    assert gpu_launches[-1]["TILE_TEAMS"]
    assert not gpu_launches[-1]["SUMMED_COLUMNS"]


@pytest.mark.parametrize(("dst_dtype", "length"), [("f32", 37), ("f16", 24)])
def test_layer_norm_to_another_type(engine, gpu_launches, dst_dtype, length):
    src = lz.MemoryDesc((300, length), "bf16")
    checks.check_layer_norm(engine, src, dst_dtype=dst_dtype, **AFFINE)
    assert gpu_launches[0]["TILE_TEAMS"]


@pytest.mark.parametrize("length", [7, 29])
def test_some_rows_of_a_tile_leave_the_range(engine, gpu_launches, length):
    """Their squares overflow, or else the sums of their gradients."""
    src, diff_dst = generator().uniform(0.5, 1, (2, 500, length)).astype(np.float32)
    src[3::70] *= 1e19
    diff_dst[5::90] *= 1e36
    given = {"src": src, "diff_dst": diff_dst}
    options = {"training": True, "backward": True, "given": given, **AFFINE}
    checks.check_layer_norm(engine, lz.MemoryDesc(src.shape, "f32"), **options)
    assert all(launch["TILE_TEAMS"] for launch in gpu_launches[:2])
