"""A few rows on tensor cores, which a CPU emulates."""

import numpy as np
import pytest

from dnnl_lz import Engine, MemoryDesc, post_ops

from .checks import check_matmul
from .matrix_problems import matrix


@pytest.fixture(scope="module")
def check(device):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DNNL_LZ_SCHEDULE", "gpu")
        patch.setenv("DNNL_LZ_MATRIX", "mma")
        engine = Engine(device)
    if not engine.target.can_use("mma"):
        pytest.skip("this is about the mma unit")

    def check_rows(rows, depth, types, columns=43, across=False, skew=0, **options):
        """With NaN in the gaps after both factors' lines, which a `skew` leaves unaligned."""
        src_type, weights_type = types.split()
        pitch, pitch_across = ((n // 32 + 2) * 32 + skew for n in (depth, columns))
        src = MemoryDesc((rows, depth), src_type, strides=(pitch, 1))
        strides = (pitch_across, 1) if across else (1, pitch)
        weights = MemoryDesc((depth, columns), weights_type, strides=strides)
        dst_dtype = "s32" if src_type.endswith("8") else "f32"
        trial = check_matmul(engine, src, weights, dst_dtype=dst_dtype, **options)
        assert trial.steps[0].primitive.implementation == "gpu:few_rows_mma"
        return trial.results["dst"]

    return check_rows


@pytest.mark.parametrize(
    ("rows", "depth", "types"),
    [
        (1, 1101, "bf16 bf16"),
        (13, 1032, "f16 f16"),
        (7, 1100, "bf16 s8"),
        (21, 1024, "bf16 u8"),
        (3, 1157, "f16 s4"),
    ],
)
def test_plain_weights(check, rows, depth, types):
    check(rows, depth, types, bias=MemoryDesc((43,), "f32"))


@pytest.mark.parametrize(
    ("types", "group"),
    [("bf16 u4", 128), ("bf16 s4", 32), ("f16 u4", 64), ("bf16 s8", 32), ("f16 u8", 256)],
)
def test_groups(check, types, group):
    groups = -(-1160 // group)
    options = {
        "weights_scales": matrix(groups, 43),
        "weights_zero_points": matrix(groups, 43, "s32"),
    }
    check(10, 1160, types, group_size=group, **options)


@pytest.mark.parametrize("types", ["bf16 u4", "f16 s8"])
def test_zero_points_beyond_the_type(check, types):
    zero_points = np.int32([[-70_001, -200, -1, 0, 16, 300, 4097, 70_001]])
    given = {"src": np.ones((2, 1024)), "weights": np.full((1024, 8), 3)}
    given["weights_zero_points"] = zero_points
    dst = check(2, 1024, types, 8, weights_zero_points=matrix(1, 8, "s32"), given=given)
    assert (dst == 1024 * (3 - zero_points)).all()


def test_wide_layers_with_a_post_op(check):
    check(3, 1024, "bf16 u4", columns=300, post_ops=[post_ops.Eltwise("relu")])


@pytest.mark.parametrize(
    ("rows", "depth", "types", "across", "skew"),
    [
        (5, 1101, "bf16 bf16", False, 3),
        (13, 300, "f16 f16", True, 0),
        (18, 520, "bf16 bf16", True, 1),
        (7, 531, "bf16 s8", True, 5),
        (6, 400, "f16 u8", False, 7),
        (9, 1100, "u8 s8", False, 0),
        (5, 700, "s8 u8", False, 9),
        (12, 523, "u8 u8", True, 0),
        (3, 600, "s8 s8", True, 3),
    ],
)
def test_weights_as_they_lie(check, rows, depth, types, across, skew):
    check(rows, depth, types, columns=75, across=across, skew=skew)


def test_groups_across_the_depth(check):
    options = {"weights_scales": matrix(9, 43), "weights_zero_points": matrix(9, 43, "s32")}
    check(10, 530, "bf16 u8", across=True, group_size=64, **options)


def test_zero_points_of_exact_sums(check):
    options = {"src_zero_points": matrix(1, 1, "s32"), "weights_zero_points": matrix(1, 43, "s32")}
    check(6, 333, "u8 u8", across=True, skew=1, **options)


def test_a_few_columns(check):
    check(70, 301, "bf16 bf16", columns=10, skew=1)


def test_a_split_depth(check):
    check(2, 8300, "f16 s8", columns=9)
