import numpy as np
import pytest
from hypothesis import strategies as st

import dnnl_lz as lz

from . import problems, strategies
from .checks import check_eltwise
from .harness import desc_of, run, sweep
from .problems import ELTWISE_OPTIONS, eltwise_id
from .strategies import DENSE_LAYOUTS, dense, leading


def gradient(engine, algorithm, values, diff_dst, **options):
    """The gradient at `values`, repeated so that the kernels are those of the sweep."""
    src = np.resize(np.float32(values), sweep().shape)
    given = {"src": src, "diff_dst": np.full_like(src, diff_dst)}
    trial = check_eltwise(engine, desc_of(src), algorithm, **options, given=given, backward=True)
    return trial.results["diff_src"][: len(values)].tolist()


@strategies.examples(
    8,
    strategies.combined(
        problems.eltwise_problems(),
        in_place=st.booleans(),
        offset=strategies.offsets("src", "diff_src"),
    ),
)
def test_random_problems(engine, problem):
    check_eltwise(engine, **problem)


@pytest.mark.parametrize("options", ELTWISE_OPTIONS, ids=eltwise_id)
def test_each_function_from_tiny_to_huge_arguments(arithmetic_engine, options):
    src = sweep()
    # Of magnitude 1 or more, so that a product overflows wherever its slope does.
    diff_dst = np.resize(np.float32([1, -1.5, 2.75]), src.shape)
    data = {
        "given": {"src": src, "diff_dst": diff_dst},
        "backward": options["algorithm"] != "round",
    }
    check_eltwise(arithmetic_engine, desc_of(src), **options, **data)


@pytest.mark.parametrize("options", leading(1, ELTWISE_OPTIONS), ids=eltwise_id)
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_each_function_on_every_16_bit_number(arithmetic_engine, dtype, options):
    desc = dense((2**16,), dtype=dtype)
    src = np.arange(2**16, dtype=np.uint16).view(desc.dtype)
    # Other NaNs could come out with the payload that marks an element as not written.
    src[np.isnan(src.astype(np.float32))] = np.nan
    check_eltwise(arithmetic_engine, desc, **options, given={"src": src})


@pytest.mark.parametrize(
    ("dtype", "layout"),
    leading(2, [(t, layout) for t in ("bf16", "f32", "f16") for layout in DENSE_LAYOUTS[::-1]]),
)
def test_layer_sizes_in_place(engine, dtype, layout):
    """The function and its slope are not 0 at 0, which block padding must not show."""
    for shape in [(4, 64, 28, 28), (3, 67, 7, 7), (1, 1, 1, 1)]:
        check_eltwise(engine, dense(shape, layout, dtype), "logistic", backward=True, in_place=True)


def test_an_infinite_slope_puts_no_nan_in_block_padding(engine):
    check_eltwise(engine, dense((2, 5, 4, 8), "blocked"), "log", backward=True)


@pytest.mark.parametrize("dtype", leading(2, ["s8", "u8", "s32"]))
def test_integers_round_to_even_and_saturate(arithmetic_engine, dtype):
    check_eltwise(arithmetic_engine, dense((5, 400), dtype=dtype), "linear", alpha=-1.5, beta=100)


@pytest.mark.parametrize(
    ("algorithm", "options", "values", "expected"),
    [
        ("relu", {}, [-1, 0, 1, np.nan], [0, 0, 8, 8]),
        ("relu", {"alpha": 0.25}, [-1, 0, 1], [2, 2, 8]),
        ("clip", {"alpha": -1, "beta": 6}, [-1, 0, 6, 7, np.nan], [0, 8, 8, 0, 0]),
        ("clip_v2", {"alpha": -1, "beta": 6}, [-1, 0, 6, 7, np.nan], [0, 8, 0, 0, 0]),
        ("abs", {}, [-2, 0, 2], [-8, 0, 8]),
        ("elu", {"alpha": 0.5}, [0, 1], [4, 8]),
        ("hardsigmoid", {"alpha": 0.25, "beta": 0.5}, [-2, 0, 2], [0, 2, 0]),
        ("hardswish", {"alpha": 0.25, "beta": 0.5}, [-2, 1, 2], [0, 8, 8]),
    ],
)
def test_kinks(arithmetic_engine, algorithm, options, values, expected):
    assert gradient(arithmetic_engine, algorithm, values, 8, **options) == expected


@pytest.mark.parametrize("diff_dst", [np.inf, np.nan])
@pytest.mark.parametrize("algorithm", ["relu", "clip", "clip_v2", "hardsigmoid", "hardswish"])
def test_a_flat_region_stops_any_gradient(arithmetic_engine, algorithm, diff_dst):
    options = {} if algorithm == "relu" else {"alpha": 0.25, "beta": 2}
    result = gradient(arithmetic_engine, algorithm, [-20, -np.inf], diff_dst, **options)
    assert result == [0, 0]


def test_a_scalar(engine):
    src = np.array(-3, np.float32)
    trial = check_eltwise(engine, desc_of(src), "square", given={"src": src}, backward=True)
    assert trial.results["dst"] == 9


def test_empty(engine):
    trial = check_eltwise(engine, dense((3, 0, 2)), "tanh", backward=True)
    assert trial.results["diff_src"].shape == (3, 0, 2)


def test_known_values(arithmetic_engine):
    src = np.ones_like(sweep())
    known = {"gelu_erf": 0.8413447, "gelu_tanh": 0.8411920, "swish": 0.7310586, "mish": 0.8650984}
    for algorithm, value in known.items():
        forward = lz.EltwiseForward(arithmetic_engine, desc_of(src), algorithm, alpha=1.0)
        assert run(forward, {"src": src})["dst"] == pytest.approx(value, abs=1e-6)
