import itertools

import numpy as np
import pytest
from hypothesis import strategies as st

import dnnl_lz as lz
from dnnl_lz import MemoryDesc, post_ops

from . import matrix_problems as problems, strategies
from .checks import check_matmul
from .harness import desc_of
from .matrix_problems import matmul_problems, matrix


def multiply(engine, src, weights, dst_dtype=None, **others):
    """dst for arrays, once it has been held to the reference."""
    arrays = {name: value for name, value in others.items() if isinstance(value, np.ndarray)}
    arrays |= {"src": src, "weights": weights}
    options = others | {name: desc_of(array) for name, array in arrays.items()}
    return check_matmul(engine, dst_dtype=dst_dtype, given=arrays, **options).results["dst"]


def full(shape, value, dtype):
    return np.full(shape, value, MemoryDesc((), dtype).dtype)


@strategies.examples(16, matmul_problems(problems.SAME_FLOATS))
def test_random_floats(unit_engine, problem):
    check_matmul(unit_engine, **problem)


@strategies.examples(12, st.booleans().flatmap(lambda q: matmul_problems(problems.INTEGERS, q)))
def test_random_integers(unit_engine, problem):
    check_matmul(unit_engine, **problem)


@strategies.examples(12, matmul_problems(problems.SMALL_WEIGHTS, quantized=True))
def test_random_small_weights(unit_engine, problem):
    check_matmul(unit_engine, **problem)


@strategies.examples(8, matmul_problems(problems.MIXED, quantized=True))
def test_random_mixed_floats(unit_engine, problem):
    check_matmul(unit_engine, **problem)


@pytest.mark.quick
def test_every_unit(unit_engine):
    """With edges all round, and NaN in the gaps beside them."""
    src = MemoryDesc((45, 75), "bf16", strides=(80, 1))
    weights = MemoryDesc((75, 43), "bf16", strides=(48, 1))
    check_matmul(unit_engine, src, weights, dst_dtype="f32")


@pytest.mark.parametrize("types", ["f32 f32", "bf16 bf16", "u8 s8", "s8 s8"])
@pytest.mark.parametrize("turned", list(itertools.product([False, True], repeat=2)), ids=str)
def test_several_tiles_in_each_direction(unit_engine, types, turned):
    (src_type, weights_type), is_emulated = types.split(), unit_engine.target.emulates
    rows, depth, columns = (272, 160, 304) if is_emulated else (1040, 1104, 1168)
    src = matrix(rows, depth, src_type, transposed=turned[0])
    check_matmul(unit_engine, src, matrix(depth, columns, weights_type, transposed=turned[1]))


def _streams_the_weights(trial):
    kernels = {launch.kernel for launch in trial.steps[0].primitive.plan.launches}
    return kernels <= {"matmul_rows", "matmul_rows_mma", "matmul_wgmma", "matmul_merge"}


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("rows", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", ["f32", "bf16", "u4"])
def test_few_rows_and_few_columns(engine, dtype, rows, transposed):
    src_type, options = dtype, {}
    if dtype == "u4":
        src_type = "f16"
        options = {"weights_scales": matrix(33, 2500), "weights_zero_points": matrix(33, 1, "s32")}
    src, weights = matrix(rows, 1056, src_type), matrix(1056, 2500, dtype, transposed=transposed)
    trial = check_matmul(engine, src, weights, MemoryDesc((2500,), "f32"), **options)
    assert _streams_the_weights(trial)
    if not options:
        tall = MemoryDesc((3, 301, 517), dtype, "acb" if transposed else "abc")
        chain = [post_ops.Binary("add", MemoryDesc((3, 301, rows), "f32"))]
        trial = check_matmul(engine, tall, matrix(517, rows, dtype), post_ops=chain)
        assert _streams_the_weights(trial)


@pytest.mark.parametrize("dtype", ["u4", "bf16"])
def test_few_rows_take_the_last_depths_one_by_one(engine, dtype):
    """No vector can start at those: a GPU would fault, and half a byte has no address."""
    check_matmul(engine, matrix(40, 13, "bf16", transposed=True), matrix(13, 1, dtype))


@pytest.mark.parametrize("shape", [(3, 19), (40, 19), (3, 19, 5), (2, 19, 1, 3)], ids=str)
def test_a_post_op_whose_last_block_is_not_full(engine, shape):
    *outer, columns = shape
    chain = [post_ops.Binary("add", MemoryDesc(shape, "f32", f"aB{'cd'[: len(shape) - 2]}8b"))]
    check_matmul(engine, MemoryDesc((*outer, 13), "f32"), matrix(13, columns), post_ops=chain)


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize("transposed", [False, True])
def test_four_bit_rows_that_start_inside_a_byte(engine, rows, transposed):
    check_matmul(engine, matrix(rows, 75), matrix(75, 67, "s4", transposed=transposed))


def test_many_points_times_a_small_matrix(engine):
    check_matmul(engine, matrix(5003, 3), matrix(3, 3), MemoryDesc((3,), "f32"))


@pytest.mark.parametrize("rows", [1, 24])
def test_a_split_depth_gives_the_same_bits_each_time(engine, rows):
    src, weights = matrix(rows, 70_001), matrix(70_001, 9)
    trials = [check_matmul(engine, src, weights, post_ops=[post_ops.Sum(2)]) for _ in range(3)]
    assert len({trial.results["dst"].tobytes() for trial in trials}) == 1
    kernels = [launch.kernel for launch in trials[0].steps[0].primitive.plan.launches]
    assert ("matmul_merge" in kernels) == (
        engine.target.compute_units > 1 or engine.schedule == "gpu"
    )


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("rows", [2, 9])
@pytest.mark.parametrize("dtype", ["f32", "s8"])
def test_no_inner_axis_gives_the_bias(engine, dtype, rows, packed):
    bias = np.arange(1, 8, dtype=np.float32)
    dst = multiply(
        engine, full((rows, 0), 0, dtype), full((0, 7), 0, dtype), bias=bias, packed=packed
    )
    assert (dst == bias).all()


@pytest.mark.parametrize(
    "shapes", [((0, 3), (3, 4)), ((2, 3), (3, 0)), ((0, 2, 3), (1, 3, 4))], ids=str
)
def test_empty_results(engine, shapes):
    src, weights = (np.zeros(shape, np.float32) for shape in shapes)
    assert multiply(engine, src, weights).shape == (src @ weights).shape


def test_a_bias_for_each_row(engine):
    bias = np.array([[1], [2]], np.float32)
    dst = multiply(engine, full((2, 4), 0, "f32"), full((4, 3), 0, "f32"), bias=bias)
    assert dst.tolist() == [[1, 1, 1], [2, 2, 2]]


@pytest.mark.parametrize("size", [1, 20])
def test_products_of_bytes_do_not_saturate(unit_engine, size):
    src, weights = np.tile(np.uint8([250, 251]), (size, 1)), np.tile(np.int8([[120], [121]]), size)
    assert (multiply(unit_engine, src, weights) == 60371).all()


@pytest.mark.parametrize("size", [1, 20])
def test_integers_do_not_pass_through_floats(unit_engine, size):
    src, weights = full((size, 2001), 101, "s8"), full((2001, size), 101, "s8")
    dst = multiply(unit_engine, src, weights)
    assert dst.dtype == np.int32
    assert (dst == 20412201).all()


@pytest.mark.parametrize("size", [1, 6])
def test_sums_past_s32_saturate_once(engine, size):
    src, weights = full((size, 140_000), 255, "u8"), full((140_000, size), -128, "s8")
    assert (multiply(engine, src, weights) == -(2**31)).all()
    assert (multiply(engine, src, weights, "f32") == np.float32(-255 * 128 * 140_000)).all()
    weights[70_000:] = 127
    assert (multiply(engine, src, weights) == -255 * 70_000).all()


@pytest.mark.parametrize("size", [1, 6])
def test_integer_zero_points_bias_and_post_ops_are_exact(engine, size):
    src, weights = full((size, 2001), 201, "u8"), full((2001, size), 101, "s8")
    options = {
        "src_zero_points": np.int32([100]),
        "weights_zero_points": np.int32([-2]),
        "dst_zero_points": np.int32([2]),
        "bias": np.int32([2**30 + 1]),
        "post_ops": [post_ops.Eltwise("linear", -1, 3)],
    }
    assert (multiply(engine, src, weights, **options) == 5 - 2001 * 101 * 103 - 2**30 - 1).all()


def test_zero_points_far_from_the_bytes(engine):
    src, weights = full((6, 50), 3, "u8"), full((50, 7), 2, "s8")
    zeros = {"src_zero_points": np.int32([2**30]), "weights_zero_points": np.int32([-(2**20)])}
    exact = 50 * (3 - 2**30) * (2 + 2**20)
    assert (multiply(engine, src, weights, "f32", **zeros) == np.float32(exact)).all()
    assert (multiply(engine, src, weights, **zeros) == -(2**31)).all()


@pytest.mark.parametrize("rows", [3, 21])
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_nan_and_infinity_reach_only_their_own_sums(unit_engine, dtype, rows):
    src, weights = full((rows, 37), 1, dtype), full((37, 19), 1, dtype)
    src[1, 36], weights[0, 18] = np.nan, np.inf
    expected = np.full((rows, 19), 37.0)
    expected[:, 18], expected[1] = np.inf, np.nan
    np.testing.assert_array_equal(multiply(unit_engine, src, weights, "f32"), expected)


@pytest.mark.parametrize("rows", [1, 20])
def test_four_bit_rows_padded_to_whole_blocks(engine, rows):
    weights = MemoryDesc((24, 5), "u4", strides=(1, 32))
    given = {
        "src": full((rows, 24), 1, "f32"),
        "weights": full((24, 5), 9, "u4"),
        "weights_scales": full((2, 5), 1, "f32"),
        "weights_zero_points": np.int32([8]),
    }
    given["weights_scales"][1] = 10
    descs = {name: desc_of(array) for name, array in given.items()} | {"weights": weights}
    trial = check_matmul(engine, **descs, group_size=16, given=given)
    assert (trial.results["dst"] == 16 + 8 * 10).all()


@pytest.mark.parametrize(
    ("rows", "transposed", "group"),
    [(3, False, 32), (3, True, 20), (20, True, 32), (20, False, 20)],
)
def test_each_term_meets_the_scale_of_its_group(unit_engine, rows, transposed, group):
    """These values need no rounding, whose bound would hide a wrong term among so many."""
    rng, depth, columns = np.random.default_rng(0), 1120, 64
    x, codes = rng.integers(-8, 9, (rows, depth)), rng.integers(0, 16, (depth, columns))
    zeros, powers = rng.integers(0, 16, (2, depth // group, columns))
    scales = 2 ** (powers % 4)
    given = {
        "src": x.astype(MemoryDesc((), "bf16").dtype),
        "weights": codes.astype(MemoryDesc((), "u4").dtype),
        "weights_scales": scales.astype(np.float32),
        "weights_zero_points": zeros.astype(np.int32),
    }
    descs = {name: desc_of(array) for name, array in given.items()}
    descs["weights"] = matrix(depth, columns, "u4", transposed=transposed)
    trial = check_matmul(unit_engine, **descs, dst_dtype="f32", given=given)
    weights = scales.repeat(group, 0) * (codes - zeros.repeat(group, 0))
    np.testing.assert_array_equal(trial.results["dst"], x @ weights)


def test_only_weights_far_from_their_zero_point_are_rounded(unit_engine):
    src, weights = full((20, 8), 1, "bf16"), full((8, 20), 255, "u8")
    zeros = np.arange(10, -10, -1, np.int32)[None]
    dst = multiply(unit_engine, src, weights, "f32", weights_zero_points=zeros)
    assert (dst[:, :12] == 8 * (255 - zeros[:, :12])).all()


def test_scales_below_the_range_of_f16(unit_engine):
    src, weights = full((20, 64), 1024, "f16"), full((64, 20), 3, "s4")
    dst = multiply(unit_engine, src, weights, "f32", weights_scales=full((2, 20), 2.0**-40, "f32"))
    assert (dst == 64 * 3 * 2.0**-30).all()


def test_f32_means_f32(unit_engine):
    src, weights = full((20, 8), 1 + 2.0**-20, "f32"), full((8, 20), 1, "f32")
    assert (multiply(unit_engine, src, weights) == 8 + 2.0**-17).all()


def test_e4m3_saturates(engine):
    dst = multiply(engine, full((1, 10), 10, "e4m3"), full((10, 1), 10, "e5m2"), "e4m3")
    assert dst.astype(np.float32).item() == 448


@pytest.mark.parametrize("types", ["f32 f32", "bf16 bf16", "u8 s8", "f32 u4"])
def test_packed_weights_serve_any_number_of_rows(unit_engine, types):
    src_type, weights_type = types.split()
    rng = np.random.default_rng(0)
    weights = rng.integers(0, 8, (2, 70, 90)).astype(MemoryDesc((), weights_type).dtype)
    given, packed = unit_engine.from_numpy(weights), None
    for rows in (40, 1):
        src = rng.integers(0, 8, (2, rows, 70)).astype(MemoryDesc((), src_type).dtype)
        product = lz.MatMul(unit_engine, desc_of(src), given.desc, dst_dtype="f32", packed=True)
        packed = product.pack(given) if packed is None else packed
        assert packed.desc == product.inputs["weights"]
        dst = product(src=unit_engine.from_numpy(src), weights=packed).dst.numpy()
        np.testing.assert_array_equal(dst, src.astype(np.float32) @ weights.astype(np.float32))


def test_packed_integers_with_zero_points(unit_engine):
    zeros = {"src_zero_points": matrix(30, 1, "s32"), "weights_zero_points": matrix(1, 90, "s32")}
    check_matmul(unit_engine, matrix(30, 70, "u8"), matrix(70, 90, "s8"), packed=True, **zeros)


@pytest.mark.parametrize(("dtype", "depth"), [("u4", 45), ("s4", 64)])
@pytest.mark.parametrize("layout", ["abc", "acb"])
def test_packed_nibbles(engine, dtype, depth, layout):
    weights = MemoryDesc((3, depth, 37), dtype, layout)
    check_matmul(engine, matrix(2, depth, "f16"), weights, packed=True)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("rows", "columns"), [(13, 160), (25, 282)])
def test_strips_and_panels_that_spare_padding(engine, rows, columns, packed):
    src = matrix(rows, 70, transposed=not packed)
    check_matmul(engine, src, matrix(70, columns), packed=packed)


def test_unlike_bytes_into_a_transposed_dst(device, monkeypatch):
    """The factors change places, and so does the type that the unit multiplies."""
    monkeypatch.setenv("DNNL_LZ_SCHEDULE", "gpu")
    monkeypatch.setenv("DNNL_LZ_MATRIX", "mma")
    engine = lz.Engine(device)
    src, weights = matrix(37, 48, "u8"), matrix(48, 35, "s8", transposed=True)
    check_matmul(engine, src, weights, dst=matrix(37, 35, "s32", transposed=True))
