"""Large matrices that pass through a ring in a GPU's local memory, on small ones."""

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz._planning.loops import row_stream_gpu
from dnnl_lz._planning.norm import layer_norm_gpu

from . import checks
from .edge_table import edge_rows
from .harness import generator
from .strategies import dense, leading
from .test_range import _steep

pytestmark = pytest.mark.quick

AFFINE = {"use_scale": True, "use_shift": True}
RMS = {"use_scale": True, "rms": True}


@pytest.fixture
def streams(gpu_launches, engine, monkeypatch):
    """A function that checks layer norm, as a rule both ways, and returns the streams' launches."""
    if not layer_norm_gpu.can_stream(engine.target):
        pytest.skip("the device has no such kernel")
    if engine.target.local_memory <= 64 << 10:
        pytest.skip("strict mode's local memory has no room for a ring")
    monkeypatch.setattr(layer_norm_gpu, "LEAST_BYTES", 0)
    monkeypatch.setattr(layer_norm_gpu, "_PLAIN_LENGTHS", (1 << 20, 0))

    def check(src, **options):
        checks.check_layer_norm(engine, src, **{"training": True, "backward": True, **options})
        found = [run for run in gpu_launches if run["kernel"] in layer_norm_gpu.KERNELS]
        assert len(found) == 1 + options.get("backward", True)
        gpu_launches.clear()
        return found

    return check


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    leading(
        7,
        [
            ((3001, 33), "bf16", AFFINE),
            ((7, 43, 384), "bf16", {**AFFINE, "scale_shift_dtype": "bf16"}),
            ((131, 647), "f32", {**AFFINE, "in_place": True}),
            ((5003, 20), "f16", {**RMS, "scale_shift_dtype": "f16"}),
            ((53, 1222), "bf16", {**RMS, "in_place": True}),
            ((999, 86), "f32", {"use_shift": True}),
            ((1, 1536), "f32", AFFINE),
            ((4000, 8), "f32", RMS),
            ((700, 182), "f16", AFFINE),
            ((41, 1024), "f32", RMS),
        ],
    ),
    ids=str,
)
def test_both_passes(streams, shape, dtype, options):
    streams(lz.MemoryDesc(shape, dtype), **options)


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        ((37, 17_701), "bf16", RMS),
        ((23, 28_590), "bf16", {**AFFINE, "in_place": True}),
        ((19, 32_768), "f32", AFFINE),
        ((29, 24_576), "f16", AFFINE),
        ((1, 20_001), "f32", RMS),
    ],
    ids=str,
)
def test_a_cluster_shares_a_long_row(engine, streams, shape, dtype, options):
    if engine.target.capability < 90:
        pytest.skip("only Hopper and later GPUs have clusters")
    assert all(run["CLUSTER"] for run in streams(lz.MemoryDesc(shape, dtype), **options))


def test_more_work_groups_keep_sums_short(engine, streams, gpu_launches, monkeypatch):
    src = dense((60_000, 33))

    def groups():
        forward = lz.LayerNormForward(engine.target, src, training=True, **AFFINE)
        return lz.LayerNormBackward(forward).plan.launches[0].groups[0]

    usual = groups()
    monkeypatch.setattr(row_stream_gpu, "MOST_SUMMED_ROWS", 1)
    assert groups() > usual
    gpu_launches.clear()
    streams(src, **AFFINE)


def test_a_members_own_terms_leave_the_range(streams):
    rng, shape = generator(), (6, 1536)
    given = {
        "src": rng.normal(0, 1e6, shape),
        "diff_dst": rng.uniform(2e37, 4e37, shape),
        "scale": np.full(shape[1], 3e4),
    }
    streams(dense(shape), **AFFINE, given={name: np.float32(x) for name, x in given.items()})


@pytest.mark.parametrize("dtype", leading(2, ["f32", "bf16", "f16"]))
@pytest.mark.parametrize("length", [29, 1500])
def test_values_at_the_edges(streams, dtype, length):
    rows = edge_rows(dtype, length, 68)
    src = dense(rows.shape, dtype=dtype)
    streams(src, **AFFINE, given=_steep(src.shape, dtype))
    streams(src, **AFFINE, given={"diff_dst": rows})


def test_a_nan_spoils_its_own_row_and_a_large_mean_none(streams):
    src = generator().normal(-1e5, 1, (200, 77)).astype(np.float32)
    src[5::60, -1] = np.nan
    src[7] = 1e37
    streams(dense(src.shape), **AFFINE, given={"src": src})


@pytest.mark.parametrize("options", [{}, {"use_shift": True}, {"rms": True, "in_place": True}])
def test_inference(streams, options):
    streams(dense((301, 405), dtype="bf16"), training=False, backward=False, **options)


@pytest.mark.parametrize("dtype", leading(2, ["f32", "bf16", "f16"]))
@pytest.mark.parametrize("length", [21, 1400, 20_000])
@pytest.mark.parametrize("eps", [1e-5, 0.0])
def test_moments_that_leave_the_range(engine, streams, dtype, length, eps):
    if length > 4096 and engine.target.capability < 90:
        pytest.skip("only Hopper and later GPUs have clusters")
    rows = edge_rows(dtype, length, 34)
    options = {"eps": eps, "backward": False, "given": {"src": rows}}
    streams(dense(rows.shape, dtype=dtype), **options)
    streams(dense(rows.shape, dtype=dtype), rms=True, **options)


@pytest.mark.parametrize("length", [50, 999])
def test_means_from_below_the_spread_to_far_above(streams, length):
    means = np.geomspace(0.1, 1e6, 120)[generator().permutation(120), None]
    src = generator().normal(means, 1, (120, length)).astype(np.float32)
    src[::7, 0] = 0
    src[3::11] = src[3::11, -1:]
    streams(dense(src.shape), **AFFINE, given={"src": src})
