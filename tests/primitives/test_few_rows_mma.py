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

    def check_rows(rows, depth, types, columns=43, **options):
        """With NaN in the gaps after both factors' lines."""
        (src_type, weights_type), pitch = types.split(), (depth // 32 + 2) * 32
        src = MemoryDesc((rows, depth), src_type, strides=(pitch, 1))
        weights = MemoryDesc((depth, columns), weights_type, strides=(1, pitch))
        trial = check_matmul(engine, src, weights, dst_dtype="f32", **options)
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


def test_a_split_depth(check):
    check(2, 8300, "f16 s8", columns=9)
